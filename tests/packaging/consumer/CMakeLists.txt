cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C)
find_package(ebbtide 0.1 REQUIRED)

add_executable(with_shared main.c)
target_link_libraries(with_shared PRIVATE ebbtide::ebbtide)
add_executable(with_static main.c)
target_link_libraries(with_static PRIVATE ebbtide::static)
