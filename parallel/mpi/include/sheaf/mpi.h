#pragma once

// Link sheaf::mpi for this. It is a library of its own because MPI's binary interface varies.

#include "sheaf/parallel/process_group.h"

namespace sheaf::mpi {

/// The processes that `mpirun` or `srun` started together; without a launcher, a world of one. All ranks call this,
/// and later calls give the same group, whatever their options.
///
/// It starts MPI and ends it at exit, unless the program has started MPI itself.
parallel::ProcessGroup world(const parallel::ProcessGroupOptions& options = {});

}  // namespace sheaf::mpi
