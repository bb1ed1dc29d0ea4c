sheaf_test(capture passes_test.cc replays_test.cc)
target_link_libraries(capture_test PRIVATE op_cases)
