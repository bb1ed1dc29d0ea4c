# How our own code is compiled. None of it reaches those who link sheaf.

# Turns on the warnings. The presets make them errors.
function(sheaf_warnings target)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra>)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
endfunction()

# Publishes a folder of headers, in the build tree and in an install.
function(sheaf_public_headers folder)
  target_include_directories(sheaf PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/${folder}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  install(DIRECTORY ${folder}/ TYPE INCLUDE)
endfunction()

# Compiles sources into the library, as the object library sheaf_<name>. Internal headers go by their path from the
# root, as in "core/fail.h".
function(sheaf_layer name)
  add_library(sheaf_${name} OBJECT ${ARGN})
  target_include_directories(sheaf_${name} PRIVATE
    ${PROJECT_SOURCE_DIR} $<TARGET_PROPERTY:sheaf,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(sheaf_${name} PRIVATE fmt::fmt)
  target_compile_features(sheaf_${name} PRIVATE cxx_std_20)
  # Integer tensors wrap around.
  target_compile_options(sheaf_${name} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-fwrapv -fno-math-errno -fno-semantic-interposition>)
  set_target_properties(sheaf_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  sheaf_warnings(sheaf_${name})
  target_sources(sheaf PRIVATE $<TARGET_OBJECTS:sheaf_${name}>)
endfunction()
