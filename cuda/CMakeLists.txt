option(SHEAF_CUDA_COVERAGE "Count the lines of a simulated back end that run, for tools/gpu-coverage" OFF)
mark_as_advanced(SHEAF_CUDA_COVERAGE)

sheaf_public_headers(include)

set(SHEAF_NCCL_SOURCE ${PROJECT_SOURCE_DIR}/parallel/no_nccl.cc)
if(SHEAF_GPU_BACK_END STREQUAL "none")
  sheaf_layer(no_cuda)
  sheaf_unit(sheaf_no_cuda stubs.cc no_cuda.cc no_nvtx.cc ${SHEAF_NCCL_SOURCE})
  return()
endif()

set(kernels adam chain copy_rows extractor fused index lines lists map map_packed nonzero radix_sort random reduce rows
  small_product sort windows)
list(TRANSFORM kernels REPLACE ".+" "kernels/\\0.cu")
if(SHEAF_HAS_NCCL)
  set(SHEAF_NCCL_SOURCE ${PROJECT_SOURCE_DIR}/parallel/nccl_communicator.cc)
endif()
# Some installs of the toolkit leave NVTX out.
find_path(SHEAF_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH)
set(nvtx no_nvtx.cc)
if(SHEAF_NVTX_INCLUDE_DIR OR SHEAF_GPU_BACK_END STREQUAL "simulated")
  set(nvtx nvtx.cc)
endif()
# The simulator has a loader of its own.
set(loader "")
if(SHEAF_GPU_BACK_END STREQUAL "cuda")
  set(loader shared_library.cc)
endif()
sheaf_layer(cuda)
sheaf_unit(sheaf_cuda kernels.cu ${kernels})
sheaf_unit(sheaf_cuda cuda.cc
  allocator.cc backend.cc borrowed.cc check.cc contexts.cc events.cc gemm.cc gpu_state.cc graph.cc pinned.cc
  queue.cc staging.cc streams.cc ${nvtx} ${SHEAF_NCCL_SOURCE} ${loader})
target_link_libraries(sheaf_cuda PRIVATE sheaf_cuda_headers)

if(SHEAF_GPU_BACK_END STREQUAL "simulated")
  get_target_property(kernels sheaf_cuda SOURCES)
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -Wno-unknown-pragmas)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/simulator ${PROJECT_BINARY_DIR}/simulator)
  if(SHEAF_CUDA_COVERAGE)
    target_compile_options(sheaf_cuda PRIVATE -O0 --coverage -fprofile-update=atomic -fprofile-abs-path)
    target_link_options(sheaf PUBLIC --coverage)
  endif()
  return()
endif()

target_compile_definitions(sheaf_cuda PRIVATE SHEAF_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
sheaf_compile_with_nvcc(sheaf_cuda)
# The static runtime loads the driver itself, so a program starts on a machine that has none.
target_link_libraries(sheaf PRIVATE CUDA::cudart_static)
# A program may have a runtime of its own. A shared sheaf must not reach that one through the program's copy of an
# inline function.
if(BUILD_SHARED_LIBS)
  target_link_options(sheaf PRIVATE LINKER:-Bsymbolic-functions)
endif()
