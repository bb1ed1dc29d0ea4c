sheaf_test(capture passes_test.cc replays_test.cc)
target_link_libraries(capture_test PRIVATE op_cases)
target_compile_definitions(capture_test PRIVATE SHEAF_GPUS_ARE_SIMULATED=$<STREQUAL:${SHEAF_GPU_BACK_END},simulated>)
