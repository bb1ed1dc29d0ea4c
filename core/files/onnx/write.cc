#include <protozero/pbf_writer.hpp>

#include "core/files/json.h"
#include "core/files/onnx/fields.h"
#include "core/files/onnx/model.h"
#include "core/tensor/impl.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

namespace field = onnx_field;
using protozero::pbf_writer;

/// The first that has opset 17.
constexpr int ir_version = 8;

void write_tensor(pbf_writer out, const std::string& name, const Tensor& tensor) {
  for (const std::int64_t size : tensor.shape()) out.add_int64(field::tensor::dims, size);
  out.add_int32(field::tensor::data_type, stored_types()[static_cast<std::size_t>(tensor.dtype())].onnx_code);
  out.add_string(field::tensor::name, checked_text(name));
  const Tensor host = contiguous(tensor.cpu());
  out.add_bytes(field::tensor::raw_data, static_cast<const char*>(lend(impl(host), Use::read)),
                static_cast<std::size_t>(impl(host).bytes()));
}

/// An integer, a real, a string or a List of integers.
void write_attribute(pbf_writer out, const std::string& name, const Value& value) {
  namespace own = field::attribute;
  const std::uint32_t kind = value.is<double>()        ? own::real
                             : value.is<std::string>() ? own::text
                             : value.is<List>()        ? own::integers
                                                       : own::integer;
  out.add_string(own::name, name);
  if (kind == own::real) out.add_float(kind, value.as<float>());
  if (kind == own::text) out.add_string(kind, value.as<std::string>());
  if (kind == own::integer) out.add_int64(kind, value.as<std::int64_t>());
  for (std::size_t i = 0; kind == own::integers && i < value.size(); ++i)
    out.add_int64(kind, value[i].as<std::int64_t>());
  out.add_uint32(own::type, kind - own::type_to_field);
}

void write_node(pbf_writer out, const OnnxNode& node) {
  for (const std::string& name : node.inputs) out.add_string(field::node::input, name);
  for (const std::string& name : node.outputs) out.add_string(field::node::output, name);
  out.add_string(field::node::op_type, node.op);
  for (const auto& [name, value] : node.attributes) write_attribute({out, field::node::attribute}, name, value);
}

void write_port(pbf_writer out, const OnnxPort& port) {
  namespace own = field::port;
  // As strings, since protozero drops a nested message that is empty, as a scalar's shape is.
  std::string shape;
  for (int axis = 0; const std::int64_t size : port.shape.value_or(Shape())) {
    std::string dim;
    if (size >= 0) pbf_writer(dim).add_int64(own::dim_value, size);
    if (port.axis_names.contains(axis)) pbf_writer(dim).add_string(own::dim_param, port.axis_names.at(axis));
    pbf_writer(shape).add_message(own::dim, dim);
    ++axis;
  }
  out.add_string(own::name, checked_text(port.name));
  pbf_writer type(out, own::type), tensor(type, own::tensor_type);
  tensor.add_int32(own::elem_type, port.type->onnx_code);
  tensor.add_message(own::shape, shape);
}

void write_graph(pbf_writer out, const OnnxGraph& graph) {
  for (const OnnxNode& node : graph.nodes) write_node({out, field::graph::node}, node);
  out.add_string(field::graph::name, "main");
  for (const auto& [name, tensor] : graph.initializers) write_tensor({out, field::graph::initializer}, name, tensor);
  for (const OnnxPort& port : graph.inputs) write_port({out, field::graph::input}, port);
  for (const OnnxPort& port : graph.outputs) write_port({out, field::graph::output}, port);
}

}  // namespace

void write_onnx(const OnnxModel& model, const std::string& path) {
  constexpr std::int64_t most_bytes = 2'000'000'000;
  std::int64_t weights = 0;
  for (const Item& item : model.graph.initializers) weights += impl(item.value).bytes();
  if (weights > most_bytes) fail("its weights take {} bytes, over the limit of {}", weights, most_bytes);

  std::string bytes;
  pbf_writer out(bytes);
  out.add_int64(field::model::ir_version, ir_version);
  out.add_string(field::model::producer_name, "sheaf");
  write_graph({out, field::model::graph}, model.graph);
  pbf_writer(out, field::model::opset_import).add_int64(field::opset::version, model.opset);
  ReplacementFile file(path);
  file.write(bytes.data(), bytes.size());
  file.commit();
}

}  // namespace sheaf::detail
