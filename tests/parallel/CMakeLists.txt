foreach(helper rank_scenarios thread_ranks)
  add_library(${helper} STATIC ${helper}.cc)
  target_link_libraries(${helper} PUBLIC sheaf_testing)
  sheaf_warnings(${helper})
endforeach()

sheaf_test(parallel data_parallel_test.cc fork_test.cc ranks_test.cc replayed_replicas_test.cc scatter_gather_test.cc)
target_link_libraries(parallel_test PRIVATE rank_scenarios thread_ranks)
if(SHEAF_GPU_BACK_END STREQUAL "simulated")
  add_test(NAME Parallel.OnTheEarlySchedule COMMAND parallel_test --gtest_filter=*/cuda)
  set_tests_properties(Parallel.OnTheEarlySchedule PROPERTIES ENVIRONMENT SHEAF_SIMULATOR_SCHEDULE=early TIMEOUT 300)
endif()

add_executable(mpi_ranks mpi_ranks.cc)
target_link_libraries(mpi_ranks PRIVATE rank_scenarios sheaf::mpi)
sheaf_warnings(mpi_ranks)

# `expected`, if not empty, is what the run must print.
function(mpi_test name expected)
  add_test(NAME Mpi.${name} COMMAND ${ARGN})
  # Open MPI keeps much of its memory to the end.
  set_tests_properties(Mpi.${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "${expected}" TIMEOUT 80 RUN_SERIAL ON ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endfunction()

set(program ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:mpi_ranks>)
set(launch ${PROJECT_SOURCE_DIR}/tools/run-ranks)
mpi_test(WithoutALauncherIsAWorldOfOne "PASSED  . 1 test" ${program} --gtest_filter=*Training*)
if(SHEAF_HAS_MPI)
  mpi_test(TwoRanks "" ${launch} 2 ${program})
  mpi_test(ThreeRanks "" ${launch} 3 ${program})
  mpi_test(AStalledRankIsNamed "rank 1 did not answer within the timeout of 3 s" ${launch} 3 ${program} stall)
  mpi_test(ARankThatExitsIsNamed "rank 1 has exited" ${launch} 2 ${program} exit)
  mpi_test(AKilledRankEndsTheJob "rank 1 .* signal 9" ${launch} 2 ${program} kill)
  # Some launchers leave the others running.
  mpi_test(AKilledRankIsNamedByTheOthers "rank 1 did not answer" ${launch} 2 --enable-recovery ${program} kill)
else()
  mpi_test(SaysHowToGetIt "libopenmpi-dev" ${CMAKE_COMMAND} -E env PMI_SIZE=2 ${program} exit)
endif()
