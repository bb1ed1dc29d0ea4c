#pragma once

// The numbers of the fields that we use, for each message of onnx.proto3.

#include <cstdint>

namespace sheaf::detail::onnx_field {

namespace model {
enum : std::uint8_t { ir_version = 1, producer_name = 2, graph = 7, opset_import = 8 };
}
namespace opset {
enum : std::uint8_t { domain = 1, version = 2 };
}
namespace graph {
enum : std::uint8_t { node = 1, name = 2, initializer = 5, input = 11, output = 12, sparse_initializer = 15 };
}
namespace node {
enum : std::uint8_t { input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7 };
}
namespace attribute {
enum : std::uint8_t { name = 1, real, integer, text, tensor, graph, reals, integers, texts, type = 20 };
/// The field `type` numbers the kinds as their own fields do, but from 1.
inline constexpr int type_to_field = 1;
}  // namespace attribute
namespace tensor {
enum : std::uint8_t {
  dims = 1,
  data_type = 2,
  float_data = 4,
  int32_data = 5,
  int64_data = 7,
  name = 8,
  raw_data = 9,
  double_data = 10,
  uint64_data = 11,
  external_data = 13,
  data_location = 14
};
}
namespace entry {
enum : std::uint8_t { key = 1, value = 2 };
}
/// A ValueInfoProto, and the messages within it.
namespace port {
enum : std::uint8_t {
  name = 1,
  type = 2,
  tensor_type = 1,
  elem_type = 1,
  shape = 2,
  dim = 1,
  dim_value = 1,
  dim_param = 2
};
}

}  // namespace sheaf::detail::onnx_field
