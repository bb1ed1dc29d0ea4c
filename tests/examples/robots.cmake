# The examples on MuJoCo. examples/CMakeLists.txt includes this.

set(cart ${PROJECT_SOURCE_DIR}/tests/examples/cart.xml)
example_test(PpoTakesYourOwnRobot "Saved" ppo --devices cpu --env invertedpendulum-v5 --model ${cart} --steps 1)
example_test(NameAMissingModel "--model: \"absent.xml\": .*absent.xml" ppo --env Hopper --model absent.xml)
example_test(NameABrokenModel "resume.cmake\": XML" ppo --env Hopper --model ${PROJECT_SOURCE_DIR}/tests/examples/resume.cmake)
example_test(NameATooSimpleModel "cart.xml\": Hopper needs at least 3 joint positions" ppo --env Hopper --model ${cart})

# The cart, with one thing changed.
function(changed_cart_test name from to expected)
  file(READ ${cart} xml)
  string(REPLACE "${from}" "${to}" xml "${xml}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${name}.xml "${xml}")
  example_test(${name} "${name}.xml\": ${expected}" ppo --env InvertedPendulum --model ${CMAKE_CURRENT_BINARY_DIR}/${name}.xml)
endfunction()
changed_cart_test(NameEndlessActions "-1 2" "-inf inf" "actuator 0 has no ctrlrange of finite size")
changed_cart_test(NameAStoppedClock "\"0.02\"" "\"0\"" "its timestep is 0")
changed_cart_test(NameAFallenRobot "type=\"hinge\"" "type=\"hinge\" ref=\"90\"" "InvertedPendulum counts it as fallen")

add_test(NAME Examples.NameAForgottenModel
  COMMAND ppo --devices cpu --env InvertedPendulum --resume --out ${CMAKE_CURRENT_BINARY_DIR}/runs/PpoTakesYourOwnRobot)
set_tests_properties(Examples.PpoTakesYourOwnRobot PROPERTIES FIXTURES_SETUP cart_run)
set_tests_properties(Examples.NameAForgottenModel PROPERTIES
  FIXTURES_REQUIRED cart_run PASS_REGULAR_EXPRESSION "needs --model with a file named cart.xml")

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
