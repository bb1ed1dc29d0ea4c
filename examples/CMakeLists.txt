find_package(CLI11 CONFIG REQUIRED)

# The command line has a source file of its own, because CLI11 is slow to compile.
add_library(example_support STATIC support/flags.cc support/progress.cc)
target_include_directories(example_support PUBLIC .)
target_link_libraries(example_support PUBLIC sheaf::sheaf fmt::fmt PRIVATE CLI11::CLI11)
set_source_files_properties(support/flags.cc PROPERTIES COMPILE_OPTIONS -O0)
sheaf_warnings(example_support)
if(SHEAF_GPU_BACK_END STREQUAL "simulated")
  target_compile_definitions(example_support PRIVATE GPUS_ARE_SIMULATED)
endif()

foreach(name first_program ppo sac)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE example_support)
  sheaf_warnings(${name})
endforeach()
