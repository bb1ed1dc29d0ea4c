#pragma once

// Seeded property tests. RapidCheck draws the choices and shrinks them when a property fails.

#include <gtest/gtest.h>
#include <sheaf/value.h>

#include <functional>

namespace sheaf::test {

/// Runs `property` on many random choices, the same ones on every run.
void check_property(const std::function<void()>& property);
/// Inside a property: fails this trial unless `result` holds.
void require(const testing::AssertionResult& result);
void require_equal(const Value& actual, const Value& expected);

// These draw inside a property.

/// From `low` to `high`, both included.
int choose(int low, int high);
Shape any_shape(int least_rank, int most_rank, int least_size = 0);
/// Distinct whole numbers in f32, with any order of axes in memory, gaps and offset.
Tensor any_tensor(const Shape& shape, Device device);
/// Tensors, children with more batch axes, and both kinds of other entries.
TensorDict any_tensordict(const Shape& batch_size, Device device, int depth = 2);

}  // namespace sheaf::test
