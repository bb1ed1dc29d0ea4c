# Finds what the library needs. sheaf-config.cmake.in finds the same again for those who link a static sheaf.

list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
find_package(SheafHwy 1.0 REQUIRED)
find_package(SheafZip REQUIRED)
find_package(fmt 8 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
# Only headers, which have no package file.
find_path(SHEAF_PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(NOT SHEAF_PROTOZERO_INCLUDE_DIR)
  message(FATAL_ERROR "Install protozero (on Debian, libprotozero-dev), or set SHEAF_PROTOZERO_INCLUDE_DIR.")
endif()

# Clang and GCC mangle one function of fmt 9 differently, so Clang cannot link to a distribution's copy of it.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND fmt_VERSION VERSION_LESS 10)
  add_compile_definitions(FMT_HEADER_ONLY)
endif()

# OpenMP goes by its runtime: a program that links sheaf needs that library, whichever compiler it uses, and must not
# inherit the flag. Every linker finds GCC's by name, but Clang's is off the search path.
set(openmp_runtime ${OpenMP_CXX_LIB_NAMES})
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(openmp_runtime ${OpenMP_CXX_LIBRARIES})
endif()
set(SHEAF_LINK_DEPENDENCIES fmt::fmt sheaf::hwy sheaf::zip Threads::Threads ${openmp_runtime} ${CMAKE_DL_LIBS})

if(SHEAF_ONEDNN)
  find_package(SheafDnnl REQUIRED)
  list(PREPEND SHEAF_LINK_DEPENDENCIES sheaf::dnnl)
endif()
