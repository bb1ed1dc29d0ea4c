# The examples on MuJoCo. examples/CMakeLists.txt includes this.

set(cart ${PROJECT_SOURCE_DIR}/tests/examples/cart.xml)
example_test(PpoTakesYourOwnRobot "Saved" ppo --devices cpu --env invertedpendulum-v5 --model ${cart} --steps 1)
example_test(NameAMissingModel "--model: \"absent.xml\": .*absent.xml" ppo --env Hopper --model absent.xml)
example_test(NameABrokenModel "resume.cmake\": XML" ppo --env Hopper --model ${PROJECT_SOURCE_DIR}/tests/examples/resume.cmake)
example_test(NameATooSimpleModel "cart.xml\": Hopper needs at least 3 joint positions" ppo --env Hopper --model ${cart})

if(CMAKE_BUILD_TYPE STREQUAL "Release")
  example_test(PpoBalancesAPole "Evaluation return: (9[5-9][0-9]|1000)\\..*Saved"
    ppo --devices cpu --env InvertedPendulum --steps 100000)
  example_test(SacRunsOnARobot "Saved" sac --devices cpu --env Hopper --steps 5100)
  resume_test(PpoResumesOnARobot cpu:0,cpu:1 "" --env Hopper)
  if(SHEAF_HAS_MPI)
    resume_test(PpoResumesOnARobotOnTwoRanks cpu "${PROJECT_SOURCE_DIR}/tools/run-ranks;2" --env InvertedPendulum)
  endif()
endif()

# For tools/check_robots.py.
add_executable(play_robots EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/examples/play_robots.cc)
target_link_libraries(play_robots PRIVATE example_support)
sheaf_warnings(play_robots)
