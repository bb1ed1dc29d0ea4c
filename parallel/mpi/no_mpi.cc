// Takes the place of world.cc in a build without MPI.

#include "core/base/fail.h"
#include "parallel/mpi/launcher.h"
#include "sheaf/mpi.h"

namespace sheaf {

parallel::ProcessGroup mpi::world(const parallel::ProcessGroupOptions& options) {
  if (detail::launched_processes() > 1) {
    detail::fail(
        "mpi::world: {} processes were launched, but this sheaf was built without MPI; install it (libopenmpi-dev) and "
        "rebuild",
        detail::launched_processes());
  }
  static const auto& group = *new parallel::ProcessGroup(options);
  return group;
}

}  // namespace sheaf
