#pragma once

// The messages of event.proto and summary.proto, in TensorBoard's sources, and the records that frame them.

#include <cstdint>
#include <string>
#include <vector>

namespace sheaf::detail {

struct EventTime {
  /// Seconds since 1970.
  double wall_time;
  std::int64_t step;
};

/// Each gives a whole record.
std::string version_record(EventTime time);
std::string restart_record(EventTime time);
std::string scalar_record(EventTime time, const std::string& tag, float value);
std::string histogram_record(EventTime time, const std::string& tag, std::vector<double> values);
std::string text_record(EventTime time, const std::string& tag, const std::string& text);

}  // namespace sheaf::detail
