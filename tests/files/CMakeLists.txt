sheaf_test(files checkpoint_test.cc corpus_test.cc fuzz_targets.cc mapping_test.cc numpy_test.cc safetensors_test.cc
  torch_test.cc)

# For tools/check_files.py.
add_executable(resave EXCLUDE_FROM_ALL resave.cc)
target_link_libraries(resave PRIVATE sheaf::sheaf)
set_target_properties(resave PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# tools/fuzz builds this itself, but this lets the linter see it.
add_library(fuzz_main OBJECT EXCLUDE_FROM_ALL fuzz_main.cc)
target_link_libraries(fuzz_main PRIVATE sheaf_testing)
