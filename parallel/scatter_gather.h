#pragma once

#include "sheaf/parallel/scatter_gather.h"

namespace sheaf::detail {

struct Shards {
  std::vector<Value> values;
  /// The rows of each. All 1 if nothing was split.
  std::vector<std::int64_t> sizes;
};

/// `parallel::scatter`, with the sizes.
Shards scatter(const Value& value, const std::vector<Device>& devices, int dim,
               const std::vector<parallel::PathRule>& rules);

/// `parallel::gather`, without copying the options.
Value gather(const std::vector<Value>& parts, Device device, int dim, const std::vector<parallel::PathRule>& rules,
             const std::vector<std::int64_t>& sizes);

}  // namespace sheaf::detail
