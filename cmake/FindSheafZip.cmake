# Finds libzip as sheaf::zip. Debian's own package file for it demands libzip's programs, which we do not need.

find_path(SHEAF_ZIP_INCLUDE_DIR zip.h)
find_library(SHEAF_ZIP_LIBRARY zip)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(SheafZip REQUIRED_VARS SHEAF_ZIP_LIBRARY SHEAF_ZIP_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "Install libzip (on Debian, libzip-dev).")

if(SheafZip_FOUND AND NOT TARGET sheaf::zip)
  add_library(sheaf::zip UNKNOWN IMPORTED)
  set_target_properties(sheaf::zip PROPERTIES
    IMPORTED_LOCATION ${SHEAF_ZIP_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${SHEAF_ZIP_INCLUDE_DIR})
endif()
