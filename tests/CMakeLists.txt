find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

add_library(sheaf_testing STATIC support/testing.cc)
target_include_directories(sheaf_testing PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(sheaf_testing PUBLIC sheaf::sheaf GTest::gtest fmt::fmt rapidcheck)
# Tests spend their time in the library, so optimising them only slows the build.
target_compile_options(sheaf_testing PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-O0>)
sheaf_warnings(sheaf_testing)

# One GoogleTest program, <name>_test, in tests/bin.
function(sheaf_test name)
  add_executable(${name}_test ${ARGN})
  target_link_libraries(${name}_test PRIVATE sheaf_testing GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  sheaf_warnings(${name}_test)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()

include(GoogleTest)
add_subdirectory(tensor)
add_subdirectory(cuda)
add_subdirectory(simulator/self_test)
