find_package(benchmark CONFIG REQUIRED)

add_executable(sheaf_bench)
sheaf_unit(sheaf_bench bench.cc
  edits.cc elementwise.cc files.cc gather.cc kernels.cc main.cc matmul.cc policies.cc tensordict.cc updates.cc)
target_include_directories(sheaf_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(sheaf_bench PRIVATE sheaf::sheaf sheaf::zip benchmark::benchmark)
sheaf_warnings(sheaf_bench)

add_executable(time_ops EXCLUDE_FROM_ALL networks.cc ops.cc)
target_link_libraries(time_ops PRIVATE op_cases)
sheaf_warnings(time_ops)

if(SHEAF_GPU_BACK_END STREQUAL "simulated")
  # Its times would mean nothing.
  set_target_properties(sheaf_bench PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
