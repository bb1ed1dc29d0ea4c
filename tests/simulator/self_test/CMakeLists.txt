if(SHEAF_GPU_BACK_END STREQUAL "simulated")
  sheaf_test(simulator simulator_test.cc)
  target_link_libraries(simulator_test PRIVATE sheaf_cuda_headers)
endif()
