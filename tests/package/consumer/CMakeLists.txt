# A user's project, built against an installed sheaf.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)
find_package(sheaf CONFIG REQUIRED)

add_executable(traps ../traps.cc)
add_executable(first_program ../../../examples/first_program.cc)
foreach(program traps first_program)
  target_link_libraries(${program} PRIVATE sheaf::sheaf)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Wpedantic -Werror)
endforeach()
