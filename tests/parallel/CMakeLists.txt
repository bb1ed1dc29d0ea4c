sheaf_test(parallel data_parallel_test.cc scatter_gather_test.cc)
