#pragma once

// What each rank of a group does in a test. The ranks are MPI's processes, or threads that stand in for processes so
// that they can share the simulated GPUs.

#include <sheaf/sheaf.h>

namespace sheaf::test {

using Scenario = void (*)(const parallel::ProcessGroup&);

void collectives_carry_any_value(const parallel::ProcessGroup& group);
void training_matches_one_process(const parallel::ProcessGroup& group);
void unused_parameters_buffers_and_empty_ranks(const parallel::ProcessGroup& group);
void a_captured_step_matches_plain_calls(const parallel::ProcessGroup& group);
void a_refusal_in_a_captured_step_reaches_every_rank(const parallel::ProcessGroup& group);
void disagreements_are_named(const parallel::ProcessGroup& group);
void running_norms_are_pooled(const parallel::ProcessGroup& group);
void a_failure_reaches_every_rank(const parallel::ProcessGroup& group);

}  // namespace sheaf::test
