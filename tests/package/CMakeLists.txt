# Never built here, but this lets the linter see them.
add_executable(traps EXCLUDE_FROM_ALL traps.cc)
target_link_libraries(traps PRIVATE sheaf::sheaf)
add_executable(all_parts EXCLUDE_FROM_ALL all_parts.cc)
target_link_libraries(all_parts PRIVATE sheaf::mpi)

# A sanitized or cross-compiled library needs flags that a user's project does not have.
if(NOT CMAKE_BUILD_TYPE STREQUAL "Release" OR CMAKE_CROSSCOMPILING)
  return()
endif()

foreach(name g++ clang++)
  find_program(compiler_${name} ${name})
  if(compiler_${name})
    add_test(NAME Package.BuildsWith/${name} COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR}
      -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${name} -DCOMPILER=${compiler_${name}}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/build_consumer.cmake)
  endif()
endforeach()
