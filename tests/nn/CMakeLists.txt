sheaf_test(nn distributions_test.cc extractor_test.cc keyed_test.cc loading_test.cc modules_test.cc networks_test.cc
  optimizers_test.cc training_test.cc)
# The sanitizers have a `new` of their own.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  sheaf_test(heap heap_test.cc)
endif()

# For tools/check_resnet.py.
add_executable(resnet EXCLUDE_FROM_ALL resnet.cc)
target_link_libraries(resnet PRIVATE sheaf::sheaf)
sheaf_warnings(resnet)
