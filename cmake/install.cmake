# Every installed file finds the others by a relative path, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(sparloom_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})

install(TARGETS sparloom EXPORT sparloom INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS sparloom_cli)
install(DIRECTORY frontend/include/sparloom TYPE INCLUDE)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/sparloom)
install(EXPORT sparloom NAMESPACE sparloom:: FILE sparloomConfig.cmake DESTINATION ${config_folder})
write_basic_package_version_file(sparloomConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/sparloomConfigVersion.cmake DESTINATION ${config_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/sparloom.pc.in sparloom.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/sparloom.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_CONTACT "The Sparloom developers")
  set(CPACK_PACKAGE_DESCRIPTION "The library, its C++ and C headers, and the sparloom command.")
  set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
