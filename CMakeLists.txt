cmake_minimum_required(VERSION 3.22)
project(sheaf VERSION 0.1.0 DESCRIPTION "A small CUDA-first tensor framework" LANGUAGES CXX)

option(SHEAF_CUDA "Build the CUDA back end if the toolkit is found" ON)
option(SHEAF_MPI "Build sheaf::mpi on MPI if it is found" ON)
option(SHEAF_ONEDNN "Give large products on the CPU to oneDNN" ON)
option(SHEAF_SIMULATE "Run the CUDA back end on simulated GPUs; for testing only" OFF)
option(SHEAF_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SHEAF_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SHEAF_BENCHMARKS "Build the benchmarks" OFF)
option(SHEAF_UNITY "Compile related sources as one file, which shortens a first build and lengthens the next" ON)
option(SHEAF_WERROR "Make warnings errors; for working on sheaf" OFF)

# With no build type, CMake would leave the kernels unoptimised. This reaches only sheaf's own folders.
add_compile_options($<$<CONFIG:>:-O3>)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)
include(cmake/layers.cmake)

add_library(sheaf)
add_library(sheaf::sheaf ALIAS sheaf)
target_compile_features(sheaf PUBLIC cxx_std_20)
target_link_libraries(sheaf PRIVATE ${SHEAF_LINK_DEPENDENCIES})
set_target_properties(sheaf PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR} LINKER_LANGUAGE CXX)
sheaf_public_headers(include)

# The kernels take longest, so they start first.
add_subdirectory(cuda)
add_subdirectory(core)
add_subdirectory(nn)
add_subdirectory(parallel)

include(cmake/install.cmake)

if(SHEAF_TESTS)
  enable_testing()
endif()
if(SHEAF_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SHEAF_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(SHEAF_TESTS)
  add_subdirectory(tests)
endif()
