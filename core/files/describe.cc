#include <fmt/ranges.h>

#include "core/files/formats.h"
#include "core/files/json.h"
#include "core/files/onnx/model.h"
#include "core/value/access.h"

namespace sheaf {

using namespace detail;

namespace {

/// A file's text could otherwise forge lines, or command the terminal.
std::string printable(const std::string& text) {
  const std::string escaped = Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
  return escaped.substr(1, escaped.size() - 2);
}

std::string summary_of(const Value& value) {
  constexpr std::size_t most_characters = 100, most_elements = 8;
  if (value.is<Tensor>()) return fmt::format("{} {}", value.dtype(), value.shape());
  if (const auto* text = value.get_if<std::string>())
    return fmt::format(R"("{}"{})", printable(text->substr(0, most_characters)),
                       text->size() > most_characters ? "..." : "");
  if (items_of(value) != nullptr) return "empty";
  if (sequence_of(value) == nullptr) return to_string(value);
  std::vector<std::string> first;
  for (std::size_t i = 0; i < std::min(value.size(), most_elements); ++i) first.push_back(summary_of(value[i]));
  if (value.size() > most_elements) first.push_back(fmt::format("and {} more", value.size() - most_elements));
  return fmt::format("[{}]", fmt::join(first, ", "));
}

bool has_parts(const Value& value) {
  if (items_of(value) != nullptr) return !items_of(value)->empty();
  const Sequence* elements = sequence_of(value);
  return elements != nullptr &&
         std::ranges::any_of(*elements, [](const Value& x) { return x.is<Tensor>() || has_parts(x); });
}

void list_entries(const Value& value, const std::string& path, std::string& out) {
  const std::string prefix = path.empty() ? "" : path + "/";
  if (!has_parts(value)) {
    out += fmt::format("{}: {}\n", path.empty() ? "contents" : printable(path), summary_of(value));
  } else if (const Dict* items = items_of(value)) {
    for (const Item& item : *items) list_entries(item.value, prefix + item.key, out);
  } else {
    for (std::size_t i = 0; i < value.size(); ++i) list_entries(value[i], fmt::format("{}[{}]", path, i), out);
  }
}

std::string describe_model(const OnnxModel& model) {
  std::string out = fmt::format("ONNX model, opset {}\n", model.opset);
  for (const OnnxPort& port : model.graph.inputs)
    out += printable(fmt::format("input {}: {}", port.name, to_string(port))) + "\n";
  for (const OnnxPort& port : model.graph.outputs)
    out += printable(fmt::format("output {}: {}", port.name, to_string(port))) + "\n";
  for (const auto& [op, count] : count_ops(model.graph)) out += fmt::format("op {}: {}\n", printable(op), count);
  for (const Item& item : model.graph.initializers) list_entries(item.value, "tensor " + item.key, out);
  return out;
}

}  // namespace

std::string describe_file(const FilePath& path) {
  std::string out = with_path("describe_file", path.string(), [&] {
    return format_of(InputFile(path.string())) == Format::onnx ? describe_model(read_onnx(path.string())) : "";
  });
  if (out.empty()) list_entries(load(path, {.mmap = true}), "", out);
  return out;
}

}  // namespace sheaf
