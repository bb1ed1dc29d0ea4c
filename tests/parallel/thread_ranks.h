#pragma once

#include <sheaf/parallel/process_group.h>

namespace sheaf::test {

/// Calls `body` on a thread for each device, as the ranks of one group. Memory takes the place of MPI.
void run_ranks(const std::vector<Device>& devices, const std::function<void(const parallel::ProcessGroup&)>& body,
               double timeout_seconds = 60);

/// How many host collectives the calling thread's rank has started.
std::size_t collectives_started_here();

}  // namespace sheaf::test
