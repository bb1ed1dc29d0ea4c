sheaf_test(data replay_test.cc summary_test.cc)
target_include_directories(data_test SYSTEM PRIVATE ${SHEAF_PROTOZERO_INCLUDE_DIR})
if(SHEAF_GPU_BACK_END STREQUAL "simulated")
  target_sources(data_test PRIVATE waits_test.cc)
endif()

# For tools/check_logs.py.
add_executable(write_log EXCLUDE_FROM_ALL write_log.cc)
target_link_libraries(write_log PRIVATE sheaf::sheaf)
sheaf_warnings(write_log)
