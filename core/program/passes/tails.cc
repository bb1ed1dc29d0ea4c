#include <algorithm>

#include "core/kernels/elementwise-inl.h"
#include "core/program/passes/passes.h"

namespace sheaf::detail {
namespace {

/// Whether `map` goes through the product's whole result in order, in its type.
bool follows(const Map& map, const Gemm& product) {
  const auto is_like_result = [&](const LoopOperand& x) { return x.strides[0] == 1 && x.dtype == product.dtype; };
  return map.loop.rank == 1 && map.loop.numel == product.m * product.n && map.loop.operands[1].data == product.c.data &&
         std::all_of(map.loop.operands, map.loop.operands + map.loop.count, is_like_result) && product.batch == 1 &&
         product.activation == Activation::none;
}

/// Has the product do the work of `map`, if it can. They are the tasks `first` and `last`.
bool take_over(const Map& map, Gemm& product, const Program& program, int first, int last) {
  const bool is_gpu = product.device.is_cuda();
  if (map.op == MapOp::relu || (map.op == MapOp::tanh && is_gpu && product.is_small())) {
    product.activation = map.op == MapOp::relu ? Activation::relu : Activation::tanh;
    if (is_gpu) prepare_on_gpu(product);
    return true;
  }
  if (map.op != MapOp::relu_grad || is_gpu || !product.is_small()) return false;
  const Extent gate = program.tasks[last].extents()[2];
  const auto changes_gate = [&](const Extent& x) { return x.changes() && x.overlaps(gate); };
  for (int i = first; i < last; ++i) {
    if (std::ranges::any_of(program.tasks[i].extents(), changes_gate)) return false;
  }
  product.gate = static_cast<const Address&>(map.loop.operands[2]);
  return true;
}

}  // namespace

void attach_tails(Program& program) {
  const std::vector<std::vector<int>> all_users = program.users();
  for (int i = 0; i < std::ssize(program.tasks); ++i) {
    Gemm* product = program.tasks[i].as<Gemm>();
    const int buffer = product != nullptr ? program.buffer_at(place_of(product->c.data)) : -1;
    if (buffer < 0) continue;
    const std::vector<int>& users = all_users[buffer];
    Map* map = users.size() > 1 && users[0] == i ? program.tasks[users[1]].as<Map>() : nullptr;
    if (map == nullptr || !follows(*map, *product)) continue;
    // Anyone else would want the values from before the tail.
    const bool has_other_readers = users.size() > 2 || program.buffers[buffer].home != nullptr;
    if (has_other_readers && map->loop.operands[0].data != product->c.data) continue;
    if (!take_over(*map, *product, program, i, users[1])) continue;
    Task &head = program.tasks[i], &tail = program.tasks[users[1]];
    head.label += "+" + tail.label;
    // What is left of the tail is a copy, which `drop_copies` can remove.
    map->op = MapOp::copy;
    map->loop.count = 2;
    tail.label = map->name();
    head.measure();
    tail.measure();
  }
}

}  // namespace sheaf::detail
