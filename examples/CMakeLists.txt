find_package(CLI11 CONFIG REQUIRED)

# The command line has a source file of its own, because CLI11 is slow to compile.
add_library(example_support STATIC support/flags.cc support/progress.cc)
target_include_directories(example_support PUBLIC .)
target_link_libraries(example_support PUBLIC sheaf::sheaf fmt::fmt PRIVATE CLI11::CLI11 sheaf::mpi)
set_source_files_properties(support/flags.cc PROPERTIES COMPILE_OPTIONS -O0)
sheaf_warnings(example_support)
if(SHEAF_GPU_BACK_END STREQUAL "simulated")
  target_compile_definitions(example_support PRIVATE GPUS_ARE_SIMULATED)
endif()

foreach(name first_program fit ppo sac show)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE example_support)
  sheaf_warnings(${name})
endforeach()

# The one example with a kernel of its own.
if(NOT SHEAF_GPU_BACK_END STREQUAL "none")
  add_executable(embedded embedded.cc cuda_pendulums.cu)
  target_link_libraries(embedded PRIVATE example_support)
  sheaf_warnings(embedded)
  if(SHEAF_GPU_BACK_END STREQUAL "simulated")
    set_source_files_properties(cuda_pendulums.cu PROPERTIES
      LANGUAGE CXX COMPILE_OPTIONS "-include;tests/simulator/user_code.h" INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR})
    target_link_libraries(embedded PRIVATE sheaf_cuda_headers)
  else()
    sheaf_compile_with_nvcc(embedded)
    target_link_libraries(embedded PRIVATE CUDA::cudart_static)
  endif()
endif()

# Under the sanitizers, a short run. Otherwise the whole one, which must end better than -200.
if(SHEAF_TESTS)
  function(example_test name expected program)
    add_test(NAME Examples.${name} COMMAND ${program} ${ARGN} --out ${CMAKE_CURRENT_BINARY_DIR}/runs/${name})
    set_tests_properties(Examples.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}" FAIL_REGULAR_EXPRESSION Sanitizer)
  endfunction()

  # `launcher` is a list, which may be empty.
  function(resume_test name devices launcher)
    add_test(NAME Examples.${name} COMMAND ${CMAKE_COMMAND} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/runs/${name}
      "-DPPO=${launcher};${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:ppo>;--devices;${devices}"
      -P ${PROJECT_SOURCE_DIR}/tests/examples/resume.cmake)
  endfunction()

  # On the rows that seed 0 holds out, the rule that made the data scores -1.895, and ignoring the observations -3.95.
  set(fit fit ${PROJECT_SOURCE_DIR}/tests/fixtures/files/demonstrations.npz)
  set(fitted "720 rows to train on and 80 held out.*Held-out log-likelihood: -1\\.[89].*Saved")
  example_test(FitLearnsOnTwoDevices ${fitted} ${fit} --obs obs --action action --devices cpu:0,cpu:1 --steps 150)
  example_test(FitListsTheKeys "no array of numbers \"state\".*obs .8, 100, 2." ${fit} --obs state --action action)
  example_test(FitNamesANan "\"broken\" has nan in row 5, at .5, 17, 1." ${fit} --obs broken --action action)
  example_test(FitNamesUnequalRows "shape .8, 100, 2. and \"short\" .8, 99." ${fit} --obs obs --action short)

  add_test(NAME Examples.ShowListsAFile COMMAND show ${PROJECT_SOURCE_DIR}/tests/fixtures/files/lstm.onnx)
  set_tests_properties(Examples.ShowListsAFile PROPERTIES
    PASS_REGULAR_EXPRESSION "input in0: f32 .1, 3.*op LSTM: 2" FAIL_REGULAR_EXPRESSION Sanitizer)

  resume_test(PpoResumesOnTwoDevices cpu:0,cpu:1 "")
  if(NOT SHEAF_GPU_BACK_END STREQUAL "none")
    resume_test(PpoResumesOnAGpu cuda:0 "")
    set_tests_properties(Examples.PpoResumesOnAGpu PROPERTIES SKIP_REGULAR_EXPRESSION "error: --devices: ")
  endif()
  if(CMAKE_BUILD_TYPE STREQUAL "Release")
    resume_test(PpoResumes cpu "")
    set(learned "Evaluation return: -1[0-9][0-9]\\.[0-9]\n.*Saved")
    example_test(PpoLearns ${learned} ppo --devices cpu)
    example_test(PpoLearnsOnTwoDevices ${learned} ppo --devices cpu:0,cpu:1)
    example_test(SacLearns ${learned} sac --devices cpu)
    if(SHEAF_HAS_MPI)
      example_test(PpoLearnsOnTwoRanks "rank 0 of 2.*${learned}" ${PROJECT_SOURCE_DIR}/tools/run-ranks 2 $<TARGET_FILE:ppo> --devices cpu)
      resume_test(PpoResumesOnTwoRanks cpu "${PROJECT_SOURCE_DIR}/tools/run-ranks;2")
    endif()
  endif()
  if(SHEAF_GPU_BACK_END STREQUAL "simulated")
    example_test(PpoRunsOnSimulatedGpus "SIMULATED.*Saved" ppo --devices cuda:0,cuda:1 --steps 1)
    example_test(FitRunsOnSimulatedGpus "SIMULATED.*Saved" ${fit} --obs obs --action action --devices cuda:0,cuda:1 --steps 2)
    example_test(PpoIsCapturedOnASimulatedGpu "SIMULATED.*Saved" ppo --devices cuda:1 --steps 1)
    example_test(EmbeddedRunsOnASimulatedGpu "SIMULATED.*103 of 106 steps.*Saved" embedded --devices cuda:1 --steps 106)
    example_test(EmbeddedNeedsAGpu "runs in a CUDA kernel.*--simulate 1" embedded --devices cpu)
    example_test(SacRunsOnASimulatedGpu "SIMULATED.*Saved" sac --devices cuda:1 --steps 105)
  endif()
  example_test(NameABadDevice "--devices: .*\"gpu\" is not a device" ppo --devices gpu)
  example_test(NameAMissingCheckpoint "checkpoint.safetensors.*No such file" ppo --devices cpu --resume)
  configure_file(${PROJECT_SOURCE_DIR}/tests/fixtures/foreign.safetensors runs/NameAForeignCheckpoint/checkpoint.safetensors COPYONLY)
  example_test(NameAForeignCheckpoint "checkpoint.safetensors is no checkpoint.*ranks" ppo --devices cpu --resume)
  example_test(NameABadNumber "--seed: needs a whole number .* got \"-1\"" ppo --seed=-1)
endif()
