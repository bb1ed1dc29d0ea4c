# Finds the CUDA Toolkit as CMake does, and also the one that pip installs.

find_package(CUDAToolkit 12 QUIET)
find_program(SHEAF_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT PATH_SUFFIXES bin NO_CACHE)
if(NOT CUDAToolkit_FOUND AND SHEAF_NVCC)
  # CMake insists on libcudart.so, which pip's lacks. sheaf links only the static runtime.
  find_library(CUDA_CUDART cudart_static PATHS ${SHEAF_NVCC}/../../lib NO_DEFAULT_PATH)
  find_package(CUDAToolkit 12 QUIET)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(SheafCuda REQUIRED_VARS CUDAToolkit_FOUND
  REASON_FAILURE_MESSAGE "Install the CUDA Toolkit, 12.0 or later, and put its nvcc on PATH")
