// Element-wise ops: the choice of a path, and the general one.

#include "core/jobs/backend.h"
#include "cuda/kernels/evaluate.cuh"
#include "cuda/kernels/packed.cuh"
#include "cuda/kernels/strided.cuh"

namespace sheaf::detail::cu {
namespace {

using namespace scalar_math;
using MapLoop = StridedLoop<1 + max_map_inputs>;

/// One kernel for each compute type serves every op.
template <class T>
__global__ void map_strided_kernel(MapOp op, const __grid_constant__ MapLoop loop) {
  for (std::int64_t element = first_item(); element < loop.numel; element += item_step()) {
    const auto place = loop.locate(element);
    T inputs[max_map_inputs];
#pragma unroll
    for (int i = 0; i < max_map_inputs; ++i) inputs[i] = loop.load<T>(1 + i, place);
    loop.store(place, evaluate_any(op, inputs));
  }
}

__global__ void iota_kernel(std::int64_t* out, std::int64_t numel) {
#pragma unroll 1
  for (std::int64_t i = first_item(); i < numel; i += item_step()) out[i] = i;
}

void map_strided(const Queue& queue, MapOp op, DType compute, const Loop& loop) {
  const auto kernel = with_compute_type(compute, [](auto type) { return &map_strided_kernel<decltype(type)>; });
  launch(name_of(op), queue, grid_for(queue, loop.numel), kernel, op, MapLoop(loop));
}

/// `count` elements of a loop with one axis.
Loop part_of(Loop loop, std::int64_t first, std::int64_t count) {
  loop.numel = loop.shape[0] = count;
  for (LoopOperand& operand : std::span(loop.operands, static_cast<std::size_t>(loop.count))) {
    if (operand.data == nullptr) continue;
    const auto size = static_cast<std::int64_t>(element_size(operand.dtype));
    operand.data = static_cast<char*>(operand.data) + first * operand.strides[0] * size;
  }
  return loop;
}

bool is_plain_copy(MapOp op, const Loop& loop) {
  const LoopOperand &to = loop.operands[0], &from = loop.operands[1];
  return op == MapOp::copy && loop.rank == 1 && to.dtype == from.dtype && to.strides[0] == 1 && from.strides[0] == 1 &&
         to.data != from.data;
}

}  // namespace

void run(const Map& job) {
  const auto& [op, compute, loop] = job;
  const Queue queue(loop.device);
  if (map_packed(queue, op, compute, loop)) return;
  // Below this, a launch costs more than the slower path does.
  constexpr std::int64_t large = 1 << 15;
  if (loop.rank == 1 && loop.numel >= large) {
    if (is_plain_copy(op, loop)) {
      const std::size_t bytes = static_cast<std::size_t>(loop.numel) * element_size(loop.operands[0].dtype);
      return check("copy", cudaMemcpyAsync(loop.operands[0].data, loop.operands[1].data, bytes,
                                           cudaMemcpyDeviceToDevice, queue.stream));
    }
    const std::int64_t tail = loop.numel % pack_size<Half>, body = loop.numel - tail;
    if (tail > 0 && map_packed(queue, op, compute, part_of(loop, 0, body))) {
      return map_strided(queue, op, compute, part_of(loop, body, tail));
    }
  }
  map_strided(queue, op, compute, loop);
}

void run(const Iota& job) {
  const Queue queue(job.device);
  launch(job.name(), queue, grid_for(queue, job.numel), iota_kernel, job.out.as<std::int64_t>(), job.numel);
}

}  // namespace sheaf::detail::cu
