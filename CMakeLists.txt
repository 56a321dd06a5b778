cmake_minimum_required(VERSION 3.22)
project(ebbtide VERSION 0.1.0 LANGUAGES C)

option(EBB_TESTS "Build the C tests" OFF)
option(EBB_EXAMPLES "Build the C examples" OFF)
option(EBB_PYTHON "Build the Python extension" OFF)
option(EBB_WERROR "Treat warnings as errors" OFF)
set(EBB_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction is off so that the interpreter rounds exactly as the native code does.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -ffp-contract=off -fno-math-errno -fno-semantic-interposition)
add_compile_definitions(_GNU_SOURCE)
if(EBB_WERROR)
  add_compile_options(-Werror)
endif()
if(EBB_SANITIZE)
  add_compile_options(-fsanitize=${EBB_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${EBB_SANITIZE})
endif()

find_package(Threads REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
add_library(ebbtide_objects OBJECT ${library_sources})
target_include_directories(ebbtide_objects PRIVATE include src)

add_library(ebbtide STATIC $<TARGET_OBJECTS:ebbtide_objects>)
add_library(ebbtide_shared SHARED $<TARGET_OBJECTS:ebbtide_objects>)
set_target_properties(ebbtide PROPERTIES EXPORT_NAME static)
set_target_properties(ebbtide_shared PROPERTIES EXPORT_NAME ebbtide OUTPUT_NAME ebbtide
                                                VERSION ${PROJECT_VERSION} SOVERSION 0)
foreach(library ebbtide ebbtide_shared)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:include>)
  target_link_libraries(${library} PUBLIC m PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
include(cmake/Install.cmake)

if(EBB_PYTHON)
  add_subdirectory(python)
endif()

if(EBB_EXAMPLES)
  file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
  foreach(source ${example_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ebbtide)
  endforeach()
endif()

if(EBB_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
