#include "core/kernels/elementwise-inl.h"
#include "core/program/passes/passes.h"

namespace sheaf::detail {
namespace {

/// The activation that `map` is on the product's whole result, if the product can apply that as it goes.
Activation tail_of(const Gemm& product, const Map& map) {
  const LoopOperand &out = map.loop.operands[0], &in = map.loop.operands[1];
  const bool is_whole = map.loop.rank == 1 && map.loop.numel == product.m * product.n && in.data == product.c.data &&
                        in.strides[0] == 1 && in.dtype == product.dtype && out.dtype == product.dtype;
  if (!is_whole || product.batch != 1 || product.activation != Activation::none) return Activation::none;
  if (map.op == MapOp::relu) return Activation::relu;
  return map.op == MapOp::tanh && product.device.is_cuda() && product.is_small() ? Activation::tanh : Activation::none;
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
    if (map == nullptr || tail_of(*product, *map) == Activation::none) continue;
    // Anyone else would want the values from before the activation.
    const bool has_other_readers = users.size() > 2 || program.buffers[buffer].home != nullptr;
    if (has_other_readers && map->loop.operands[0].data != product->c.data) continue;
    product->activation = tail_of(*product, *map);
    if (product->device.is_cuda()) prepare_on_gpu(*product);
    program.tasks[i].label = product->name();
    // What is left of the activation is a copy, which `drop_copies` can remove.
    map->op = MapOp::copy;
    program.tasks[users[1]].label = map->name();
  }
}

}  // namespace sheaf::detail
