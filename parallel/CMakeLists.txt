sheaf_public_headers(include)

sheaf_layer(parallel)
sheaf_unit(sheaf_parallel parallel.cc
  buckets.cc data_parallel.cc gather.cc host_communicator.cc mirror.cc replayed_call.cc replica_graph.cc replica_set.cc
  rules.cc scatter.cc workers.cc
  distributed/gradient_exchange.cc distributed/parcel.cc distributed/process_group.cc distributed/ranks.cc
  distributed/world.cc)
target_link_libraries(sheaf_parallel PRIVATE nlohmann_json::nlohmann_json)

add_subdirectory(mpi)
