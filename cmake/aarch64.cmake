# Cross-compiles for AArch64 on Debian, and runs the tests under qemu-user. Their libraries are
# those that `make test-aarch64` unpacks into build/arm64.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

get_filename_component(unpacked ${CMAKE_CURRENT_LIST_DIR}/../build/arm64 ABSOLUTE)
set(unpacked_libraries ${unpacked}/usr/lib/aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH ${unpacked})
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES ${unpacked}/usr/include
                                         ${unpacked}/usr/include/aarch64-linux-gnu)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath-link,${unpacked_libraries})
# Without the cross compiler's own C library first, its loader may meet that of another version.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu
    -E LD_LIBRARY_PATH=/usr/aarch64-linux-gnu/lib:${unpacked_libraries})
