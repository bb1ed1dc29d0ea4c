# Never built here, but this lets the linter see it.
add_executable(traps EXCLUDE_FROM_ALL traps.cc)
target_link_libraries(traps PRIVATE sheaf::sheaf)

# A sanitized library needs flags that a user's project does not have.
if(NOT CMAKE_BUILD_TYPE STREQUAL "Release")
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
