// A chain runs its links' own kernels, one after another, on a piece of the loop that stays in the L1 cache.

#include "core/cpu/tiles.h"

namespace sheaf::detail::cpu {
namespace {

constexpr std::int64_t piece_bytes = 1024;

struct ChainKernels {
  const Chain& job;
  void (*of_link[Chain::most_links])(const KernelArguments&);
};

void chain_kernel(const KernelArguments& whole) {
  const auto& [job, kernels] = *static_cast<const ChainKernels*>(whole.context);
  const auto size = static_cast<std::int64_t>(element_size(job.compute));
  const std::int64_t width = std::min(whole.columns, piece_bytes / size), height = piece_bytes / size / width;
  alignas(64) char spare[Chain::most_registers][piece_bytes];
  KernelArguments::Operand registers[Chain::most_registers];
  for (int i = job.loop.count; i < Chain::most_registers; ++i) registers[i] = {spare[i], width * size, -1};
  KernelArguments piece;
  for (std::int64_t row = 0; row < whole.rows; row += height) {
    for (std::int64_t column = 0; column < whole.columns; column += width) {
      piece.rows = std::min(height, whole.rows - row);
      piece.columns = std::min(width, whole.columns - column);
      for (int i = 0; i < job.loop.count; ++i) {
        registers[i] = whole.operands[i];
        registers[i].data += row * registers[i].row_step + (column & registers[i].column_mask) * size;
      }
      for (int at = 0; at < job.length; ++at) {
        const Chain::Link& link = job.links[at];
        for (int i = 0; i < link.count; ++i) piece.operands[i] = registers[link.registers[i]];
        kernels[at](piece);
      }
    }
  }
}

}  // namespace

void run(const Chain& job) {
  ChainKernels kernels = {job, {}};
  int lanes = 0;
  for (int at = 0; at < job.length; ++at) {
    const Chain::Link& link = job.links[at];
    const Kernel kernel =
        link.is_fused ? kernel_of(FusedOp{link.op}, job.compute) : kernel_of(MapOp{link.op}, job.compute);
    kernels.of_link[at] = kernel.run;
    lanes = kernel.lanes;
  }
  const Kernel whole = {chain_kernel, job.compute, lanes, job.outputs, &kernels};
  if (job.loop.rank == 1 || job.loop.numel < 256) return run_kernel(whole, job.loop);
  run_kernel(whole, with_best_columns(with_best_rows(job.loop)));
}

}  // namespace sheaf::detail::cpu
