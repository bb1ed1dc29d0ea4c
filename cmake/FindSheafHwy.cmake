# Finds Highway as sheaf::hwy. Its first releases install no package file, so this looks for the files themselves.

# A project may name it as a package all the same.
set(hwy_hints ${hwy_ROOT})
if(hwy_DIR)
  list(APPEND hwy_hints ${hwy_DIR}/../../..)
endif()
find_path(SHEAF_HWY_INCLUDE_DIR hwy/highway.h HINTS ${hwy_hints} PATH_SUFFIXES include)
find_library(SHEAF_HWY_LIBRARY hwy HINTS ${hwy_hints} PATH_SUFFIXES lib lib64)

if(SHEAF_HWY_INCLUDE_DIR)
  set(SheafHwy_VERSION "")
  # The version has moved from one header to the other.
  foreach(header highway.h base.h)
    file(STRINGS ${SHEAF_HWY_INCLUDE_DIR}/hwy/${header} numbers REGEX "^#define HWY_(MAJOR|MINOR|PATCH) ")
    string(REGEX MATCHALL "[0-9]+" numbers "${numbers}")
    list(APPEND SheafHwy_VERSION ${numbers})
  endforeach()
  list(JOIN SheafHwy_VERSION . SheafHwy_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(SheafHwy REQUIRED_VARS SHEAF_HWY_LIBRARY SHEAF_HWY_INCLUDE_DIR
  VERSION_VAR SheafHwy_VERSION
  REASON_FAILURE_MESSAGE "Install Highway 1.0 or later: libhwy-dev on Debian 12 or Ubuntu 24.04. On an older system:
    micromamba create --prefix ~/highway --channel conda-forge libhwy
    export CMAKE_PREFIX_PATH=~/highway")

if(NOT SheafHwy_FOUND)
  # So that the next attempt finds a newer one.
  unset(SHEAF_HWY_INCLUDE_DIR CACHE)
  unset(SHEAF_HWY_LIBRARY CACHE)
elseif(NOT TARGET sheaf::hwy)
  add_library(sheaf::hwy UNKNOWN IMPORTED)
  set_target_properties(sheaf::hwy PROPERTIES
    IMPORTED_LOCATION ${SHEAF_HWY_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${SHEAF_HWY_INCLUDE_DIR})
endif()
