sheaf_test(nn distributions_test.cc extractor_test.cc keyed_test.cc modules_test.cc training_test.cc)
