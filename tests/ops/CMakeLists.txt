add_library(op_cases OBJECT
  cases.cc distribution_cases.cc elementwise_cases.cc image_cases.cc matrix_cases.cc module_cases.cc tensor_cases.cc
  tensordict_cases.cc)
target_link_libraries(op_cases PUBLIC sheaf_testing)
sheaf_warnings(op_cases)

sheaf_test(ops autocast_test.cc cases_test.cc corners_test.cc extremes_test.cc images_test.cc jobs_test.cc
  layouts_test.cc matrices_test.cc nan_check_test.cc numerics_test.cc products_test.cc second_order_test.cc)
target_link_libraries(ops_test PRIVATE op_cases)
target_compile_definitions(ops_test PRIVATE SHEAF_GPUS_ARE_SIMULATED=$<STREQUAL:${SHEAF_GPU_BACK_END},simulated>)

add_executable(list_cases EXCLUDE_FROM_ALL list_cases.cc)
target_link_libraries(list_cases PRIVATE op_cases)
