sheaf_test(tensor autograd_test.cc properties_test.cc random_test.cc runtime_test.cc tensor_test.cc)

# The library needs no DLPack header. These tests hold it to the real one.
find_path(SHEAF_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED CMAKE_FIND_ROOT_PATH_BOTH)
target_sources(tensor_test PRIVATE borrow_test.cc capture_test.cc profiler_test.cc)
target_include_directories(tensor_test SYSTEM PRIVATE ${SHEAF_DLPACK_INCLUDE_DIR})

add_library(dlpack_bridge MODULE EXCLUDE_FROM_ALL dlpack_bridge.cc)
target_link_libraries(dlpack_bridge PRIVATE sheaf::sheaf)
sheaf_warnings(dlpack_bridge)
