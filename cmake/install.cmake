# Installs the library and the CMake package through which `find_package(sheaf)` finds it. Each layer installs its own
# headers.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sheaf)
get_target_property(SHEAF_LIBRARY_TYPE sheaf TYPE)

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/sheaf-config.cmake.in sheaf-config.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(sheaf-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS sheaf sheaf_mpi EXPORT sheaf-targets)
install(EXPORT sheaf-targets NAMESPACE sheaf:: DESTINATION ${package_dir})
install(FILES
  ${PROJECT_BINARY_DIR}/sheaf-config.cmake ${PROJECT_BINARY_DIR}/sheaf-config-version.cmake
  ${CMAKE_CURRENT_LIST_DIR}/FindSheafCuda.cmake ${CMAKE_CURRENT_LIST_DIR}/FindSheafDnnl.cmake
  ${CMAKE_CURRENT_LIST_DIR}/FindSheafHwy.cmake ${CMAKE_CURRENT_LIST_DIR}/FindSheafZip.cmake
  DESTINATION ${package_dir})
# A shared sheaf::mpi finds sheaf beside it, wherever the install is moved.
set_property(TARGET sheaf_mpi APPEND PROPERTY INSTALL_RPATH $ORIGIN)

# A project that embeds sheaf may have packages of its own.
if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
