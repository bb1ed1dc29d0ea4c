add_library(programs OBJECT compare.cc generate.cc)
target_link_libraries(programs PUBLIC sheaf_testing)
sheaf_warnings(programs)

sheaf_test(programs programs_test.cc)
target_link_libraries(programs_test PRIVATE programs)

add_executable(ask_pytorch EXCLUDE_FROM_ALL ask_pytorch.cc)
target_link_libraries(ask_pytorch PRIVATE programs)
