#include <charconv>
#include <protozero/pbf_reader.hpp>

#include "core/files/formats.h"
#include "core/files/onnx/fields.h"
#include "core/files/onnx/model.h"

namespace sheaf::detail {
namespace {

namespace field = onnx_field;
using protozero::pbf_wire_type;

/// Protobuf's own limit, and ours on the messages and names, each of which takes a hundred times its least size.
constexpr std::uint64_t largest_file = INT32_MAX, most_parts = 2'000'000;
constexpr int most_graph_levels = 16;

/// The field at which a message's reader stands. protozero leaves it to us to check the kind of each.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : reader_(reader), number_(reader.tag()) {}

  std::uint32_t number() const { return number_; }
  std::int64_t integer() { return take(pbf_wire_type::varint).get_int64(); }
  float real() { return take(pbf_wire_type::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = take(pbf_wire_type::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  /// A repeated field holds one number, or many that are packed together.
  void integers(const auto& visit) {
    if (!is_packed()) return visit(integer());
    for (const std::int64_t value : take(pbf_wire_type::length_delimited).get_packed_int64()) visit(value);
  }
  void append_reals(std::string& out) {
    const auto append = [&](auto bits) { out.append(reinterpret_cast<const char*>(&bits), sizeof bits); };
    if (is_packed()) return void(out.append(bytes()));
    reader_.wire_type() == pbf_wire_type::fixed32 ? append(real()) : append(take(pbf_wire_type::fixed64).get_double());
  }

  void skip_unless_read() {
    if (!is_read_) reader_.skip();
  }

 private:
  bool is_packed() const { return reader_.wire_type() == pbf_wire_type::length_delimited; }

  protozero::pbf_reader& take(pbf_wire_type kind) {
    if (reader_.wire_type() != kind)
      fail("it is damaged, or no ONNX model: its field {} is of the wrong kind", number_);
    is_read_ = true;
    return reader_;
  }

  protozero::pbf_reader& reader_;
  std::uint32_t number_;
  bool is_read_ = false;
};

void for_each_field(std::string_view message, const std::function<void(Field&)>& visit) {
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
    Field current(reader);
    visit(current);
    current.skip_unless_read();
  }
}

/// The last text or message with this number, or nothing.
std::optional<std::string_view> bytes_at(std::string_view message, std::uint32_t number) {
  std::optional<std::string_view> found;
  for_each_field(message, [&](Field& each) { found = each.number() == number ? each.bytes() : found; });
  return found;
}

std::optional<std::int64_t> integer_at(std::string_view message, std::uint32_t number) {
  std::optional<std::int64_t> found;
  for_each_field(message, [&](Field& each) { found = each.number() == number ? each.integer() : found; });
  return found;
}

bool is_own_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

class ModelReader {
 public:
  explicit ModelReader(const std::string& path) : path_(path) {}

  OnnxModel read_model(std::string_view message) {
    OnnxModel model;
    for_each_field(message, [&](Field& each) {
      if (each.number() != field::model::opset_import) return;
      const std::string_view opset = each.bytes();
      if (is_own_domain(bytes_at(opset, field::opset::domain).value_or("")))
        model.opset = integer_at(opset, field::opset::version).value_or(0);
    });
    const auto graph = bytes_at(message, field::model::graph);
    if (!graph || !bytes_at(message, field::model::opset_import))
      fail("it lacks its {}, so it was cut short or is no ONNX model", graph ? "opset" : "graph");
    model.graph = read_graph(*graph, 1);
    return model;
  }

 private:
  void count_part() {
    if (++parts_ > most_parts) fail("it has over {} nodes, names and attributes", most_parts);
  }

  OnnxGraph read_graph(std::string_view message, int level) {
    if (level > most_graph_levels) fail("its graphs nest more than {} deep", most_graph_levels);
    OnnxGraph graph;
    for_each_field(message, [&](Field& each) {
      count_part();
      switch (each.number()) {
        case field::graph::node: return graph.nodes.push_back(read_node(each.bytes(), level));
        case field::graph::input: return graph.inputs.push_back(read_port(each.bytes()));
        case field::graph::output: return graph.outputs.push_back(read_port(each.bytes()));
        case field::graph::sparse_initializer: fail("it has a sparse tensor, which sheaf cannot read");
        case field::graph::initializer: {
          const std::string_view tensor = each.bytes(), name = bytes_at(tensor, field::tensor::name).value_or("");
          return graph.initializers.set(name, with_path("tensor", name, [&] { return read_tensor(tensor); }));
        }
        default: return;
      }
    });
    std::erase_if(graph.inputs, [&](const OnnxPort& port) { return graph.initializers.contains(port.name); });
    return graph;
  }

  static OnnxPort read_port(std::string_view message) {
    OnnxPort port = {std::string(bytes_at(message, field::port::name).value_or(""))};
    const auto tensor =
        bytes_at(bytes_at(message, field::port::type).value_or(""), field::port::tensor_type).value_or("");
    port.type = type_with_onnx_code(integer_at(tensor, field::port::elem_type).value_or(0));
    const auto shape = bytes_at(tensor, field::port::shape);
    if (!shape) return port;
    Shape& sizes = port.shape.emplace();
    for_each_field(*shape, [&](Field& each) {
      const std::string_view axis = each.bytes();
      if (const auto name = bytes_at(axis, field::port::dim_param)) port.axis_names[sizes.size()] = *name;
      sizes.push_back(std::max<std::int64_t>(integer_at(axis, field::port::dim_value).value_or(-1), -1));
    });
    return port;
  }

  OnnxNode read_node(std::string_view message, int level) {
    OnnxNode node;
    std::string_view domain;
    for_each_field(message, [&](Field& each) {
      count_part();
      switch (each.number()) {
        case field::node::input: node.inputs.emplace_back(each.bytes()); break;
        case field::node::output: node.outputs.emplace_back(each.bytes()); break;
        case field::node::name: node.name = each.bytes(); break;
        case field::node::op_type: node.op = each.bytes(); break;
        case field::node::domain: domain = each.bytes(); break;
        case field::node::attribute: read_attribute(each.bytes(), node, level); break;
        default: break;
      }
    });
    if (!is_own_domain(domain)) node.op = fmt::format("{}.{}", domain, node.op);
    return node;
  }

  void read_attribute(std::string_view message, OnnxNode& node, int level) {
    namespace own = field::attribute;
    const std::string name(bytes_at(message, own::name).value_or(""));
    // A writer may leave out a value that is 0 or empty.
    const std::int64_t kind = integer_at(message, own::type).value_or(0) + own::type_to_field;
    Value value =
        kind == own::real ? Value(0.0) : (kind == own::integer ? Value(0) : (kind == own::text ? Value("") : List()));
    List list;
    std::string reals;
    const auto add = [&](const Value& element) { count_part(), list.push_back(element); };
    for_each_field(message, [&](Field& each) {
      switch (each.number()) {
        case own::real: value = each.real(); break;
        case own::integer: value = each.integer(); break;
        case own::text: value = each.bytes(); break;
        case own::tensor: value = read_tensor(each.bytes()); break;
        case own::graph: node.subgraphs[name] = std::make_shared<OnnxGraph>(read_graph(each.bytes(), level + 1)); break;
        case own::reals: each.append_reals(reals); break;
        case own::integers: each.integers(add); break;
        case own::texts: add(each.bytes()); break;
        default: break;
      }
    });
    const ByteStream stream = stream_from(reals);
    for (float real = 0; list.size() < reals.size() / sizeof real; add(real)) stream(&real, sizeof real);
    if (!node.subgraphs.contains(name)) node.attributes.set(name, list.empty() ? value : list);
  }

  Tensor read_tensor(std::string_view message) {
    namespace own = field::tensor;
    const std::int64_t code = integer_at(message, own::data_type).value_or(0);
    StoredArray array = {type_with_onnx_code(code)};
    if (array.type == nullptr) fail("sheaf has no type for ONNX's type number {}", code);
    std::string_view raw;
    std::string listed;
    std::map<std::string_view, std::string_view> external;
    for_each_field(message, [&](Field& each) {
      switch (each.number()) {
        case own::dims: return each.integers([&](std::int64_t size) { array.shape.push_back(size); });
        case own::raw_data: raw = each.bytes(); return;
        case own::float_data:
        case own::double_data: return each.append_reals(listed);
        // A half is listed as its bits.
        case own::int32_data:
        case own::int64_data:
        case own::uint64_data:
          return each.integers(
              [&](std::int64_t x) { listed.append(reinterpret_cast<const char*>(&x), array.type->size); });
        case own::external_data: {
          const std::string_view entry = each.bytes();
          external[bytes_at(entry, field::entry::key).value_or("")] = bytes_at(entry, field::entry::value).value_or("");
          return;
        }
        default: return;
      }
    });
    if (integer_at(message, own::data_location) == 1) {
      return with_path("external data", external["location"],
                       [&] { return read_external(array, std::string(external["location"]), external["offset"]); });
    }
    if (raw.empty()) raw = listed;
    if (raw.size() != array.bytes())
      fail("a tensor of shape {} takes {} bytes, but has {}", array.shape, array.bytes(), raw.size());
    return read_array(array, stream_from(raw), Device());
  }

  Tensor read_external(const StoredArray& array, const std::string& name, std::string_view digits) {
    const std::string real_path = path_beside(path_, name);
    const InputFile file(real_path);
    if (file.start(20) == "version https://git-") format_of(file);  // Which throws, with the remedy.
    std::uint64_t offset = 0;
    if (!digits.empty() && std::from_chars(digits.begin(), digits.end(), offset).ptr != digits.end())
      fail(R"("{}" is not an offset)", digits.substr(0, 40));
    if (offset > file.size() || array.bytes() > file.size() - offset) {
      fail("a tensor takes {} bytes from byte {}, but it has only {}, so it was cut short", array.bytes(), offset,
           file.size());
    }
    if ((taken_[real_path] += array.bytes()) / 8 > file.size())
      fail("the tensors use its bytes more than 8 times over");
    return read_array(array, stream_from(file, offset), Device());
  }

  const std::string& path_;
  std::uint64_t parts_ = 0;
  /// From each external file.
  std::map<std::string, std::uint64_t> taken_;
};

}  // namespace

OnnxModel read_onnx(const std::string& path) {
  const InputFile file(path);
  if (const Format format = format_of(file); format != Format::onnx && format != Format::unknown)
    fail("it is not an ONNX model; if it holds tensors, use load");
  if (file.size() > largest_file)
    fail("it has {} bytes, over the limit of {}; use external data", file.size(), largest_file);
  const std::shared_ptr<void> mapping = file.map();
  try {
    return ModelReader(path).read_model({static_cast<const char*>(mapping.get()), file.size()});
  } catch (const protozero::end_of_buffer_exception&) {
    fail("it ends within a field, so it was cut short or is damaged");
  } catch (const protozero::exception& error) {
    fail("it is damaged, or no ONNX model: {}", error.what());
  }
}

}  // namespace sheaf::detail
