sheaf_test(tensordict rows_test.cc tensordict_test.cc value_test.cc)
