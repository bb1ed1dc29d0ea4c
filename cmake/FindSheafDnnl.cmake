# Finds oneDNN as sheaf::dnnl. Debian's own package file for it demands the OpenCL headers, which we do not need.

find_path(SHEAF_DNNL_INCLUDE_DIR dnnl.h)
find_library(SHEAF_DNNL_LIBRARY dnnl)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(SheafDnnl REQUIRED_VARS SHEAF_DNNL_LIBRARY SHEAF_DNNL_INCLUDE_DIR
  REASON_FAILURE_MESSAGE "Install oneDNN (on Debian, libdnnl-dev), or do without it: -DSHEAF_ONEDNN=OFF.")

if(SheafDnnl_FOUND AND NOT TARGET sheaf::dnnl)
  add_library(sheaf::dnnl UNKNOWN IMPORTED)
  set_target_properties(sheaf::dnnl PROPERTIES
    IMPORTED_LOCATION ${SHEAF_DNNL_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${SHEAF_DNNL_INCLUDE_DIR})
endif()
