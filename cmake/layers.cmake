# How our own code is compiled. None of it reaches those who link sheaf.

# Turns on the warnings. A newer compiler has new ones, so in a user's build they are never errors, even if the
# enclosing project makes its own so.
function(sheaf_warnings target)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra $<IF:$<BOOL:${SHEAF_WERROR}>,-Werror,-Wno-error>>)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF COMPILE_WARNING_AS_ERROR OFF)
endfunction()

# Adds sources to a target, to be compiled as the one file `unit`, since most of a small file's time goes to its headers.
# They must not define the same name twice. CMake's own unity builds leave out CUDA before 3.31.
function(sheaf_unit target unit)
  set(sources ${ARGN})
  if(SHEAF_UNITY)
    set(text "")
    foreach(source ${sources})
      cmake_path(ABSOLUTE_PATH source)
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(APPEND text "#include \"${source}\"\n")
    endforeach()
    set(sources ${CMAKE_CURRENT_BINARY_DIR}/${unit})
    file(CONFIGURE OUTPUT ${sources} CONTENT "${text}")
  endif()
  target_sources(${target} PRIVATE ${sources})
endfunction()

# The same, for code that spends its time in the ops that it calls. It is optimised for size.
function(sheaf_small_unit target unit)
  sheaf_unit(${ARGV})
  set_source_files_properties(${ARGN} ${CMAKE_CURRENT_BINARY_DIR}/${unit} PROPERTIES
    COMPILE_OPTIONS "$<$<CONFIG:Release>:-Os;-fvisibility-inlines-hidden>")
endfunction()

# Publishes a folder of headers, in the build tree and in an install.
function(sheaf_public_headers folder)
  target_include_directories(sheaf PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/${folder}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  install(DIRECTORY ${folder}/ TYPE INCLUDE)
endfunction()

# Compiles sources into the library, as the object library sheaf_<name>. Internal headers go by their path from the
# root, as in "core/base/fail.h".
function(sheaf_layer name)
  add_library(sheaf_${name} OBJECT ${ARGN})
  target_include_directories(sheaf_${name} PRIVATE
    ${PROJECT_SOURCE_DIR} $<TARGET_PROPERTY:sheaf,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(sheaf_${name} PRIVATE fmt::fmt)
  target_compile_features(sheaf_${name} PRIVATE cxx_std_20)
  # Integer tensors wrap around.
  target_compile_options(sheaf_${name} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-fwrapv -fno-math-errno -fno-semantic-interposition>)
  set_target_properties(sheaf_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
  sheaf_warnings(sheaf_${name})
  target_sources(sheaf PRIVATE $<TARGET_OBJECTS:sheaf_${name}>)
endfunction()
