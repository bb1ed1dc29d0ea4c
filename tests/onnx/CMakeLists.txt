add_library(exported_cases OBJECT exported_cases.cc)
target_link_libraries(exported_cases PUBLIC sheaf_testing)
sheaf_warnings(exported_cases)

sheaf_test(onnx load_test.cc save_test.cc)
target_link_libraries(onnx_test PRIVATE exported_cases op_cases)

# For tools/check_onnx.py.
add_executable(onnx_bridge EXCLUDE_FROM_ALL bridge.cc)
target_link_libraries(onnx_bridge PRIVATE exported_cases op_cases)
sheaf_warnings(onnx_bridge)
