sheaf_public_headers(include)

sheaf_layer(parallel
  buckets.cc data_parallel.cc gather.cc host_communicator.cc mirror.cc replica_set.cc rules.cc scatter.cc workers.cc)
