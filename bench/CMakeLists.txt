find_package(benchmark CONFIG REQUIRED)

add_executable(sheaf_bench edits.cc elementwise.cc files.cc gather.cc main.cc matmul.cc policies.cc tensordict.cc)
target_include_directories(sheaf_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(sheaf_bench PRIVATE sheaf::sheaf sheaf::zip benchmark::benchmark)
sheaf_warnings(sheaf_bench)
if(SHEAF_GPU_BACK_END STREQUAL "simulated")
  # Its times would mean nothing.
  set_target_properties(sheaf_bench PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
