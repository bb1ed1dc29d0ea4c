// NormalParamExtractor: one kernel forward, one backward.
//
// A policy's last layer gives x of shape (B, 2N), where B stands for all leading axes. Each row holds the N locations
// of a Gaussian and then N raw scales:
//
//     x     = [ loc (N) | raw (N) ]
//     scale = max(mapping(raw + bias) + floor, lower_bound)        (B, N)
//
// Composed from ordinary ops, that is four launches (add, map, add, clamp), each of which reads and writes B * N
// elements. The backward pass takes more, and then has to join the two halves. There is so little arithmetic per byte
// that the time is all launches when B is small and all memory traffic when it is large. So we fuse everything, and
// move each element once:
//
//     forward    reads raw                          writes scale       (loc is a view, and costs nothing)
//     backward   reads raw, d_scale and d_loc       writes d_x
//
// The mapping is a template argument, so each kernel holds only its own arithmetic. Halves are widened to f32 in
// registers and rounded once, at the store.

#include "core/jobs/backend.h"
#include "core/kernels/scalar_functors.h"
#include "cuda/kernels/packed.cuh"
#include "cuda/kernels/strided.cuh"

namespace sheaf::detail::cu {
namespace {

using scalar_math::ScaleFunctor;

// The inputs of each loop. Operand 0 is what it writes.
constexpr int raw_input = 1, d_scale_input = 2, d_loc_input = 1;

// ---------------------------------------------------------------------------------------------------------------------
// The 128-bit path, for N a multiple of the pack: 4 floats, 2 doubles or 8 halves.
//
// A thread takes one pack at a time, and neighbouring threads take neighbouring packs. We number the packs of the
// (B, N) result rather than give a block to each row, because N is often tiny: with N = 8 floats, a row is two packs,
// and a warp still has work for all its 32 threads, across 16 rows. The price is one division per pack to find the row.

template <ScaleMapping Mapping, class Stored>
__global__ void extract_packed_kernel(ScaleFunctor<Mapping, ComputeType<Stored>> rule,
                                      const __grid_constant__ PackedLoop<Stored, 2> scale) {
  for (std::int64_t pack = first_item(); pack < scale.packs; pack += item_step()) {
    const auto place = scale.locate(pack);
    // Rows of raw are 2N apart: the split is nothing more than this stride.
    auto values = scale.load(raw_input, place);
#pragma unroll
    for (auto& value : values.lanes) value = rule.scale(value);
    scale.store(place, values);
  }
}

// d_x = [ d_loc | d_scale * mapping'(raw + bias), or 0 where the scale was clamped ]
//
// One thread writes the same pack of both halves, so d_x needs no zero fill and no concatenation. We recompute the
// mapping from raw to learn whether it was clamped: those few flops are cheaper than reading the saved scale. A
// gradient that is absent, or broadcast from a sum, arrives as one number and is never read as a row.
template <ScaleMapping Mapping, class Stored>
__global__ void extract_backward_packed_kernel(ScaleFunctor<Mapping, ComputeType<Stored>> rule,
                                               const __grid_constant__ PackedLoop<Stored, 2> loc,
                                               const __grid_constant__ PackedLoop<Stored, 3> scale) {
  for (std::int64_t pack = first_item(); pack < scale.packs; pack += item_step()) {
    const auto left = loc.locate(pack);
    const auto right = scale.locate(pack);
    // The loads come before the stores, which might alias them, so that their latencies can overlap.
    const auto d_loc = loc.load(d_loc_input, left);
    const auto raw = scale.load(raw_input, right);
    auto d_raw = scale.load(d_scale_input, right);
#pragma unroll
    for (int i = 0; i < pack_size<Stored>; ++i) d_raw.lanes[i] = rule.gradient(raw.lanes[i], d_raw.lanes[i]);
    loc.store(left, d_loc);
    scale.store(right, d_raw);
  }
}

// ---------------------------------------------------------------------------------------------------------------------
// The general path: any rank, width, strides and alignment, one element per thread. Still one launch each way, which
// is all that matters for a narrow head such as N = 1.

template <ScaleMapping Mapping, class T>
__global__ void extract_strided_kernel(ScaleFunctor<Mapping, T> rule, const __grid_constant__ StridedLoop<2> scale) {
  for (std::int64_t element = first_item(); element < scale.numel; element += item_step()) {
    const auto place = scale.locate(element);
    scale.store(place, rule.scale(scale.load<T>(raw_input, place)));
  }
}

// An odd width gives the locations the extra column, so the halves may differ in size and each has its own loop.
template <ScaleMapping Mapping, class T>
__global__ void extract_backward_strided_kernel(ScaleFunctor<Mapping, T> rule,
                                                const __grid_constant__ StridedLoop<2> loc,
                                                const __grid_constant__ StridedLoop<3> scale) {
  for (std::int64_t element = first_item(); element < loc.numel; element += item_step()) {
    const auto place = loc.locate(element);
    loc.store(place, loc.load<T>(d_loc_input, place));
  }
  for (std::int64_t element = first_item(); element < scale.numel; element += item_step()) {
    const auto place = scale.locate(element);
    scale.store(place, rule.gradient(scale.load<T>(raw_input, place), scale.load<T>(d_scale_input, place)));
  }
}

// ---------------------------------------------------------------------------------------------------------------------
// Launchers

template <ScaleMapping Mapping, class Stored>
struct Extractor {
  using T = ComputeType<Stored>;

  static ScaleFunctor<Mapping, T> functor(const ScaleRule& rule) {
    return {static_cast<T>(rule.bias), static_cast<T>(rule.floor), static_cast<T>(rule.lower_bound)};
  }

  static void forward(const ScaleRule& rule, const Loop& scale) {
    constexpr const char* op = "NormalParamExtractor";
    const Queue queue(scale.device);
    if (is_packable(scale, scale.operands[0].dtype)) {
      launch(op, queue, grid_for_packs(queue, scale.numel / pack_size<Stored>), extract_packed_kernel<Mapping, Stored>,
             functor(rule), PackedLoop<Stored, 2>(scale));
    } else {
      launch(op, queue, grid_for(queue, scale.numel), extract_strided_kernel<Mapping, T>, functor(rule),
             StridedLoop<2>(scale));
    }
  }

  static void backward(const ScaleRule& rule, const Loop& loc, const Loop& scale) {
    constexpr const char* op = "NormalParamExtractor backward";
    const Queue queue(loc.device);
    const DType dtype = loc.operands[0].dtype;
    if (loc.numel == scale.numel && is_packable(loc, dtype) && is_packable(scale, dtype)) {
      launch(op, queue, grid_for_packs(queue, loc.numel / pack_size<Stored>),
             extract_backward_packed_kernel<Mapping, Stored>, functor(rule), PackedLoop<Stored, 2>(loc),
             PackedLoop<Stored, 3>(scale));
    } else {
      launch(op, queue, grid_for(queue, loc.numel), extract_backward_strided_kernel<Mapping, T>, functor(rule),
             StridedLoop<2>(loc), StridedLoop<3>(scale));
    }
  }
};

/// Calls `f` with the Extractor for a mapping and a type.
template <class F>
void with_extractor(ScaleMapping mapping, DType dtype, F f) {
  scalar_math::with_mapping(mapping, [&](auto chosen) {
    with_real_type(dtype, [&](auto type) { f(Extractor<decltype(chosen)::value, decltype(type)>()); });
  });
}

}  // namespace

void run(const ExtractScale& job) {
  with_extractor(job.rule.mapping, job.loop.operands[0].dtype, [&](auto kind) { kind.forward(job.rule, job.loop); });
}

void run(const ExtractScaleGrad& job) {
  with_extractor(job.rule.mapping, job.loc.operands[0].dtype,
                 [&](auto kind) { kind.backward(job.rule, job.loc, job.scale); });
}

}  // namespace sheaf::detail::cu
