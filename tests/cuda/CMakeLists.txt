sheaf_test(no_gpu no_gpu_test.cc)
target_compile_definitions(no_gpu_test PRIVATE SHEAF_HAS_BACK_END=$<NOT:$<STREQUAL:${SHEAF_GPU_BACK_END},none>>)
if(SHEAF_GPU_BACK_END STREQUAL "none")
  return()
endif()

sheaf_test(cuda
  allocator_test.cc capture_test.cc embedding_test.cc faults_test.cc kernels_test.cc smoke_test.cc streams_test.cc)
target_link_libraries(cuda_test PRIVATE sheaf_cuda_headers thread_ranks)
if(SHEAF_HAS_NCCL)
  target_sources(cuda_test PRIVATE communicator_test.cc)
endif()

if(SHEAF_GPU_BACK_END STREQUAL "cuda")
  target_sources(cuda_test PRIVATE libraries_test.cc)
  target_link_libraries(cuda_test PRIVATE CUDA::cudart_static)

  add_executable(describe describe.cc)
  target_include_directories(describe PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(describe PRIVATE sheaf::sheaf sheaf_cuda_headers fmt::fmt CUDA::cudart_static)
  list(JOIN sheaf_architectures " " architectures)
  target_compile_definitions(describe PRIVATE "SHEAF_BUILD=\"sheaf ${PROJECT_VERSION}, ${CMAKE_CXX_COMPILER_ID} \
${CMAKE_CXX_COMPILER_VERSION}, CUDA ${CUDAToolkit_VERSION}, for architectures ${architectures}\"")
  set_target_properties(describe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  sheaf_warnings(describe)
else()
  target_sources(cuda_test PRIVATE costs_test.cc injected_test.cc simulated_embedding_test.cc
    ${PROJECT_SOURCE_DIR}/bench/updates.cc)
  # The kernels' tests use one stream, so the schedule means nothing to them.
  add_test(NAME Cuda.OnTheEarlySchedule COMMAND cuda_test --gtest_filter=-Kernels.*)
  set_tests_properties(Cuda.OnTheEarlySchedule PROPERTIES ENVIRONMENT SHEAF_SIMULATOR_SCHEDULE=early TIMEOUT 300)
  add_test(NAME Cuda.WithoutTheCache
    COMMAND cuda_test --gtest_filter=Capture.*:Faults.*:Nccl*:Peers.*:Streams.*:Kernels.Sort*:Kernels.Products*)
  set_tests_properties(Cuda.WithoutTheCache PROPERTIES ENVIRONMENT SHEAF_GPU_CACHE=off TIMEOUT 300)
endif()
