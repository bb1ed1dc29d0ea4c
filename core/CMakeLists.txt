sheaf_public_headers(include)

sheaf_layer(core
  fail.cc observers.cc suggest.cc
  autograd/engine.cc autograd/function.cc autograd/leaf.cc autograd/node.cc autograd/targets.cc
  backend/activate.cc backend/loop.cc backend/runtime.cc
  files/array.cc files/file.cc files/json.cc files/load.cc files/npy.cc files/npy_header.cc files/npz.cc
  files/safetensors.cc files/structure.cc
  ops/checks.cc ops/copy.cc ops/creation.cc ops/elementwise.cc ops/indexing.cc ops/join.cc ops/linalg.cc ops/map.cc
  ops/multinomial.cc ops/random.cc ops/reductions.cc ops/scans.cc ops/search.cc ops/selection.cc ops/softmax.cc
  ops/row_copier.cc ops/subscript.cc ops/views.cc
  tensor/device.cc tensor/dtype.cc tensor/host_pool.cc tensor/impl.cc tensor/methods.cc tensor/print.cc
  tensor/replica.cc tensor/shape.cc tensor/tensor.cc
  tensordict/apply.cc tensordict/batch.cc tensordict/consolidate.cc tensordict/indexing.cc tensordict/rows.cc
  tensordict/tree.cc
  value/containers.cc value/print.cc value/value.cc)
target_sources(sheaf_core PRIVATE
  borrow/blob.cc borrow/dlpack.cc ops/pinned.cc
  capture/captured_step.cc capture/recording.cc capture/trace.cc
  profiler/profile.cc profiler/profiled_backend.cc profiler/timer.cc)
target_link_libraries(sheaf_core PRIVATE nlohmann_json::nlohmann_json sheaf::zip)

sheaf_layer(cpu
  cpu/adam.cc cpu/copy_plane.cc cpu/copy_rows.cc cpu/cpu_backend.cc cpu/extractor.cc cpu/fused.cc
  cpu/gemm.cc cpu/index.cc cpu/line_kernel.cc cpu/lines.cc cpu/map.cc cpu/random.cc cpu/reduce.cc cpu/small_gemm.cc
  cpu/sort.cc cpu/threads.cc cpu/tiles.cc)
target_link_libraries(sheaf_cpu PRIVATE hwy::hwy sheaf::dnnl OpenMP::OpenMP_CXX)
# That leaves AVX-512, AVX2, NEON and plain code. The vectors of SVE and RVV have no size, so no struct can hold one.
target_compile_definitions(sheaf_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
# Without trapping maths the compiler may turn a branch between two conversions into a select. No result changes.
target_compile_options(sheaf_cpu PRIVATE -fno-trapping-math)
# On x86, GCC interleaves independent chains only when asked.
set_source_files_properties(cpu/extractor.cc PROPERTIES
  COMPILE_OPTIONS "$<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:-fschedule-insns;-fsched-pressure>")
if(CMAKE_BUILD_TYPE STREQUAL "Threads")
  # Highway leaves some lanes undefined on purpose, which GCC notices when it optimises less.
  target_compile_options(sheaf_cpu PRIVATE -Wno-maybe-uninitialized)
elseif(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  # These checks force every inlined vector into memory, and a kernel file then takes many minutes to compile.
  target_compile_options(sheaf_cpu PRIVATE -fno-sanitize-address-use-after-scope)
  set_property(SOURCE cpu/extractor.cc cpu/fused.cc cpu/map.cc cpu/small_gemm.cc APPEND PROPERTY
    COMPILE_OPTIONS -fno-sanitize=null,alignment,object-size,pointer-overflow)
endif()
