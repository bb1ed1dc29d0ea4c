#pragma once

#include <sheaf/value.h>

#include <vector>

namespace user {

/// A struct as a user would write one, with its two conversions.
struct Record {
  std::vector<int> a;
  sheaf::Tensor v;
};

inline sheaf::Value to_value(const Record& record) { return sheaf::Dict{{"a", record.a}, {"v", record.v}}; }

inline void from_value(const sheaf::Value& value, Record& record) {
  record = {value["a"].as<std::vector<int>>(), value["v"]};
}

}  // namespace user
