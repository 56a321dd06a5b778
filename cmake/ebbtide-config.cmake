# Gives ebbtide::ebbtide, the shared library, and ebbtide::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/ebbtide-targets.cmake)
