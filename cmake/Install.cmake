# The libraries, headers, CMake package and pkg-config file. Both packages can be moved once installed.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ebbtide)
install(TARGETS ebbtide ebbtide_shared EXPORT ebbtide-targets)
install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT ebbtide-targets NAMESPACE ebbtide:: DESTINATION ${package_dir})

write_basic_package_version_file(ebbtide-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ebbtide-config.cmake ${PROJECT_BINARY_DIR}/ebbtide-config-version.cmake
        DESTINATION ${package_dir})

file(RELATIVE_PATH include_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE loader_flags)
configure_file(cmake/ebbtide.pc.in ebbtide.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ebbtide.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
