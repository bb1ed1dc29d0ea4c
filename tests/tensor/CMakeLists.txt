sheaf_test(tensor autograd_test.cc properties_test.cc random_test.cc runtime_test.cc tensor_test.cc)
