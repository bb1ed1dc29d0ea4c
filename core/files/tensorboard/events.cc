#include "core/files/tensorboard/events.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <protozero/pbf_writer.hpp>

namespace sheaf::detail {
namespace {

using protozero::pbf_writer;

// The numbers of the fields.
namespace event {
enum : std::uint8_t { wall_time = 1, step, file_version, summary = 5, session_log = 7 };
}
namespace summary {
enum : std::uint8_t {
  value = 1,
  tag = 1,
  simple_value,
  histo = 5,
  tensor = 8,
  metadata,
  plugin_data = 1,
  plugin_name = 1
};
}
namespace histogram {
enum : std::uint8_t { min = 1, max, num, sum, sum_squares, bucket_limit, bucket };
}
namespace tensor_proto {
enum : std::uint8_t { dtype = 1, tensor_shape, dim = 2, size = 1, string_val = 8 };
}
constexpr int session_status = 1, session_start = 1, string_type = 7;

/// CRC-32C, turned and shifted as TFRecord has it.
std::uint32_t masked_checksum(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<std::uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (0x82f63b78 & -(crc & 1));
  }
  return (~crc >> 15 | ~crc << 17) + 0xa282ead8;
}

std::string bytes_of(auto number) { return {reinterpret_cast<const char*>(&number), sizeof number}; }

std::string event_record(EventTime time, const auto& fill) {
  std::string message;
  pbf_writer out(message);
  out.add_double(event::wall_time, time.wall_time);
  out.add_int64(event::step, time.step);
  fill(out);
  const std::string length = bytes_of(std::uint64_t{message.size()});
  return length + bytes_of(masked_checksum(length)) + message + bytes_of(masked_checksum(message));
}

std::string summary_record(EventTime time, const std::string& tag, const auto& fill) {
  return event_record(time, [&](pbf_writer& out) {
    pbf_writer all(out, event::summary), value(all, summary::value);
    value.add_string(summary::tag, tag);
    fill(value);
  });
}

}  // namespace

std::string version_record(EventTime time) {
  return event_record(time, [](pbf_writer& out) { out.add_string(event::file_version, "brain.Event:2"); });
}

std::string restart_record(EventTime time) {
  return event_record(
      time, [](pbf_writer& out) { pbf_writer(out, event::session_log).add_enum(session_status, session_start); });
}

std::string scalar_record(EventTime time, const std::string& tag, float value) {
  return summary_record(time, tag, [&](pbf_writer& out) { out.add_float(summary::simple_value, value); });
}

std::string histogram_record(EventTime time, const std::string& tag, std::vector<double> values) {
  std::erase_if(values, [](double x) { return !std::isfinite(x); });
  const double low = values.empty() ? 0 : std::ranges::min(values),
               high = values.empty() ? 0 : std::ranges::max(values);
  // In halves, so that the width cannot overflow.
  const double width = high / 2 - low / 2;
  const std::size_t bins = width > 0 ? 30 : 1;
  std::vector<double> limits(bins), counts(bins);
  for (std::size_t i = 0; i < bins; ++i)
    limits[i] = std::lerp(low, high, static_cast<double>(i + 1) / static_cast<double>(bins));
  for (const double x : values)
    ++counts[bins > 1
                 ? std::min(static_cast<std::size_t>((x / 2 - low / 2) / width * static_cast<double>(bins)), bins - 1)
                 : 0];
  return summary_record(time, tag, [&](pbf_writer& value) {
    pbf_writer out(value, summary::histo);
    out.add_double(histogram::min, low);
    out.add_double(histogram::max, high);
    out.add_double(histogram::num, static_cast<double>(values.size()));
    out.add_double(histogram::sum, std::accumulate(values.begin(), values.end(), 0.0));
    out.add_double(histogram::sum_squares, std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
    out.add_packed_double(histogram::bucket_limit, limits.begin(), limits.end());
    out.add_packed_double(histogram::bucket, counts.begin(), counts.end());
  });
}

std::string text_record(EventTime time, const std::string& tag, const std::string& text) {
  // The ending is PyTorch's.
  return summary_record(time, tag + "/text_summary", [&](pbf_writer& value) {
    {
      pbf_writer metadata(value, summary::metadata);
      pbf_writer(metadata, summary::plugin_data).add_string(summary::plugin_name, "text");
    }
    pbf_writer out(value, summary::tensor);
    out.add_enum(tensor_proto::dtype, string_type);
    out.add_string(tensor_proto::string_val, text);
    pbf_writer shape(out, tensor_proto::tensor_shape);
    pbf_writer(shape, tensor_proto::dim).add_int64(tensor_proto::size, 1);
  });
}

}  // namespace sheaf::detail
