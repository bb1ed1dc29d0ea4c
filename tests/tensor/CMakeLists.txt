sheaf_test(tensor tensor_test.cc)
