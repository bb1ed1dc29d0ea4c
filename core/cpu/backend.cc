// The jobs that leave the CPU nothing to do. Each other kind has a source file of its own, and is done on return.

#include "core/jobs/backend.h"

namespace sheaf::detail::cpu {

void run(const Lend& /*job*/) {}
void run(const Wait& /*job*/) {}
// These two always name a GPU.
void run(const Transfer& /*job*/) {}
void run(const Replay& /*job*/) {}

}  // namespace sheaf::detail::cpu
