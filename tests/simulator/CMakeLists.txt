# Added by cuda/CMakeLists.txt, with or without the tests: the simulator is part of a simulated library. Its own tests
# are in self_test/.

sheaf_layer(simulator cublas.cc devices.cc grid.cc libraries.cc machine.cc memory.cc streams.cc)
if(SHEAF_HAS_NCCL)
  target_sources(sheaf_simulator PRIVATE nccl.cc)
endif()
target_link_libraries(sheaf_simulator PRIVATE sheaf_cuda_headers Boost::context)
target_link_libraries(sheaf PRIVATE Boost::context)

target_compile_definitions(sheaf_cuda_headers INTERFACE SHEAF_SIMULATED)
target_include_directories(sheaf_cuda_headers INTERFACE include)
