sheaf_test(tensordict files_test.cc tensordict_test.cc value_test.cc)
