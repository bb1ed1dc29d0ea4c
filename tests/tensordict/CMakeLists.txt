sheaf_test(tensordict edits_test.cc rows_test.cc tensordict_test.cc value_test.cc)
