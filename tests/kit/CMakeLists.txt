if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT CMAKE_CROSSCOMPILING)
  foreach(name PassesWhenAllRan GoesOnAfterACrash GoesOnAfterAHang TellsSlowFromHung NamesWhatDidNotRun NeedsAGpu
               Rehearses FindsNvidiasLibraries RefusesBadArguments)
    add_test(NAME Kit.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run_test.sh ${name})
    set_tests_properties(Kit.${name} PROPERTIES TIMEOUT 120)
  endforeach()
endif()
