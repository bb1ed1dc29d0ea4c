# The programs that compare.py builds, against an installed sheaf and the LibTorch inside the `torch` wheel.
cmake_minimum_required(VERSION 3.25)
project(sheaf_peers LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
add_compile_options(-O2 -Wall -Wextra -Werror)

find_package(sheaf REQUIRED)
# Torch's own package file demands the CUDA Toolkit, which its CPU library does not need.
add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${TORCH}/include ${TORCH}/include/torch/csrc/api/include)
target_link_libraries(libtorch INTERFACE ${TORCH}/lib/libtorch_cpu.so ${TORCH}/lib/libc10.so)

add_executable(libtorch_workloads libtorch_workloads.cc)
target_link_libraries(libtorch_workloads PRIVATE libtorch sheaf::sheaf)

add_executable(libtorch_small libtorch_small.cc)
target_link_libraries(libtorch_small PRIVATE libtorch)
add_executable(sheaf_small sheaf_small.cc)
target_link_libraries(sheaf_small PRIVATE sheaf::sheaf)

add_executable(sheaf_encoder sheaf_encoder.cc)
target_link_libraries(sheaf_encoder PRIVATE sheaf::sheaf)

# All of sheaf in one stripped file, for its size.
add_library(whole SHARED sheaf_small.cc)
target_link_libraries(whole PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,sheaf::sheaf>")
target_link_options(whole PRIVATE -s)
