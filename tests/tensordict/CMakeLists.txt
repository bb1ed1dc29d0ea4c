sheaf_test(tensordict tensordict_test.cc value_test.cc)
