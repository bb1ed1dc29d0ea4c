sheaf_public_headers(include)

# tools/fuzz replaces the host pool with an instrumented one, so it is in no unit.
sheaf_layer(core base/host_pool.cc)
sheaf_unit(sheaf_core tensors.cc
  base/device.cc base/dtype.cc base/shape.cc base/storage.cc base/suggest.cc
  jobs/kinds.cc jobs/loop.cc jobs/submit.cc
  tensor/impl.cc tensor/tensor.cc
  autograd/engine.cc autograd/function.cc autograd/leaf.cc autograd/node.cc autograd/targets.cc
  ops/autocast.cc ops/checks.cc ops/collective.cc ops/copy.cc ops/creation.cc ops/elementwise.cc ops/indexing.cc
  ops/join.cc ops/linalg.cc ops/map.cc ops/map_batch.cc ops/map_rules.cc ops/moments.cc ops/multinomial.cc
  ops/pinned.cc ops/print.cc ops/random.cc ops/reduce.cc ops/reductions.cc ops/row_copier.cc ops/rows.cc ops/scans.cc
  ops/search.cc ops/selection.cc ops/softmax.cc ops/subscript.cc ops/views.cc
  ops/fused/distributions.cc ops/fused/extractor.cc ops/fused/layer_norm.cc ops/fused/optimizers.cc
  ops/fused/recurrent.cc)
# Ops that are made of other ops, or whose kernels outweigh their calls.
sheaf_unit(sheaf_core composed.cc
  ops/einsum.cc ops/formulas.cc ops/methods.cc ops/quantile.cc ops/triangles.cc
  ops/fused/attention.cc ops/fused/channel_norms.cc ops/fused/gamma.cc
  ops/images/convolution.cc ops/images/convolve.cc ops/images/pad.cc ops/images/pooling.cc ops/images/windows.cc)
sheaf_unit(sheaf_core trees.cc
  value/containers.cc value/print.cc value/value.cc
  tensordict/apply.cc tensordict/batch.cc tensordict/consolidate.cc tensordict/indexing.cc tensordict/overlap.cc
  tensordict/rows.cc tensordict/tree.cc
  borrow/blob.cc borrow/dlpack.cc
  profiler/profile.cc profiler/timer.cc)
sheaf_unit(sheaf_core program.cc
  program/captured_step.cc program/difference.cc program/executable.cc program/placement.cc program/program.cc
  program/recorder.cc program/recording.cc program/replayer.cc program/schedule.cc program/task.cc program/trace.cc
  program/passes/chain_builder.cc program/passes/chains.cc program/passes/constants.cc program/passes/copies.cc
  program/passes/dead_tasks.cc program/passes/sums.cc program/passes/tails.cc)
# Apart, so that a program that opens no file links neither these nor libzip.
sheaf_unit(sheaf_core arrays.cc files/array.cc)
sheaf_small_unit(sheaf_core files.cc
  files/archive.cc files/describe.cc files/file.cc files/json.cc files/load.cc files/safetensors.cc files/shards.cc
  files/structure.cc
  files/numpy/npy.cc files/numpy/npy_header.cc files/numpy/npz.cc
  files/onnx/model.cc files/onnx/read.cc files/onnx/write.cc
  files/torch/arrays.cc files/torch/bundle.cc files/torch/pickle.cc files/torch/torch_files.cc files/torch/values.cc)
sheaf_small_unit(sheaf_core experience.cc
  data/prioritized_buffer.cc data/priority_tree.cc data/replay_buffer.cc
  files/tensorboard/events.cc files/tensorboard/summary_writer.cc)
target_link_libraries(sheaf_core PRIVATE nlohmann_json::nlohmann_json sheaf::zip)
target_include_directories(sheaf_core SYSTEM PRIVATE ${SHEAF_PROTOZERO_INCLUDE_DIR})

sheaf_layer(cpu)
sheaf_unit(sheaf_cpu cpu.cc
  cpu/chain.cc cpu/gemm.cc cpu/index.cc cpu/lines.cc cpu/rows.cc cpu/sort.cc cpu/threads.cc cpu/tiles.cc
  cpu/patches.cc)
# Highway includes each of these again for every instruction set, so each is a unit of its own.
target_sources(sheaf_cpu PRIVATE
  cpu/adam.cc cpu/copy_plane.cc cpu/copy_rows.cc cpu/extractor.cc cpu/fused.cc cpu/line_kernel.cc cpu/map.cc
  cpu/pooling.cc cpu/product.cc cpu/random.cc cpu/reduce.cc cpu/row_kernels.cc cpu/small_gemm.cc)
target_link_libraries(sheaf_cpu PRIVATE sheaf::hwy OpenMP::OpenMP_CXX)
# AVX-512, AVX2, NEON and plain code, and no others, since each multiplies the time to compile and the library's size.
# The vectors of SVE and RVV have no size, so no struct could hold one.
set(simd_targets "HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR")
if(SheafHwy_VERSION VERSION_GREATER_EQUAL 1.0.4)
  string(APPEND simd_targets "|HWY_NEON_WITHOUT_AES")
endif()
target_compile_definitions(sheaf_cpu PRIVATE "HWY_DISABLED_TARGETS=(~(${simd_targets}))")
# Without trapping maths the compiler may turn a branch between two conversions into a select. No result changes.
target_compile_options(sheaf_cpu PRIVATE -fno-trapping-math)
# On x86, GCC interleaves independent chains only when asked. It must not then hoist rare work above a short cut.
set_source_files_properties(cpu/extractor.cc cpu/map.cc PROPERTIES
  COMPILE_OPTIONS "$<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:-fschedule-insns;-fsched-pressure;-fno-sched-interblock>")
# This file has its own loops for strides of 1, so GCC need not make more.
set_source_files_properties(cpu/copy_plane.cc PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-version-loops-for-strides>)
if(CMAKE_BUILD_TYPE STREQUAL "Threads")
  # Highway leaves some lanes undefined on purpose, which GCC notices when it optimises less.
  target_compile_options(sheaf_cpu PRIVATE -Wno-maybe-uninitialized)
elseif(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  # These checks force every inlined vector into memory, and a kernel file then takes many minutes to compile.
  target_compile_options(sheaf_cpu PRIVATE -fno-sanitize-address-use-after-scope)
  set_property(SOURCE cpu/extractor.cc cpu/fused.cc cpu/map.cc cpu/row_kernels.cc cpu/small_gemm.cc APPEND PROPERTY
    COMPILE_OPTIONS -fno-sanitize=null,alignment,object-size,pointer-overflow)
endif()

if(SHEAF_ONEDNN)
  sheaf_layer(onednn)
  sheaf_unit(sheaf_onednn onednn.cc cpu/onednn.cc cpu/onednn_convolution.cc)
  target_link_libraries(sheaf_onednn PRIVATE sheaf::dnnl)
else()
  sheaf_layer(no_onednn cpu/no_onednn.cc)
endif()
