#include <ostream>

#include "core/base/fail.h"
#include "core/value/access.h"

namespace sheaf {
namespace {

using detail::ValueAccess;

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter == '\n' ? "\\n" : std::string(1, letter);
  }
  return quoted + '"';
}

std::string elements_text(const detail::Sequence& elements, std::size_t most) {
  std::string text;
  for (std::size_t i = 0; i < std::min(elements.size(), most); ++i)
    text += (i == 0 ? "" : ", ") + to_string(elements[i]);
  return elements.size() > most ? text + ", ..." : text;
}

/// Numbers get here by a slip, when `set_at` is given 1.0 in place of `scalar(1.0)`.
std::string rows_text(const List& rows) {
  return fmt::format("per row [{}]{}", elements_text(rows, 6),
                     std::ranges::any_of(rows, detail::is_number) ? " (not a tensor, and slow; store scalar(x))" : "");
}

std::string tree_text(const TensorDict& td, const std::string& indent) {
  std::string text = fmt::format("TensorDict(batch_size={})", td.batch_size());
  for (const auto& [key, value] : ValueAccess::entries(td)) {
    text += fmt::format("\n{}  {}: ", indent, key);
    if (const auto* tensor = value.get_if<Tensor>()) {
      text += fmt::format("{} {} on {}{}", tensor->dtype(), tensor->shape(), tensor->device(),
                          tensor->requires_grad() ? ", requires_grad" : "");
    } else if (const auto* child = value.get_if<TensorDict>()) {
      text += tree_text(*child, indent + "  ");
    } else {
      text += ValueAccess::is_per_row(value) ? rows_text(*value.get_if<List>()) : to_string(value);
    }
  }
  return text;
}

}  // namespace

std::string to_string(const TensorDict& td) { return tree_text(td, ""); }

std::string to_string(const Value& value) {
  constexpr std::size_t most = 100;
  if (value.is_none()) return "none";
  if (const auto* flag = value.get_if<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = value.get_if<std::int64_t>()) return std::to_string(*integer);
  if (const auto* real = value.get_if<double>()) return fmt::format("{:#}", *real);
  if (const auto* text = value.get_if<std::string>()) return quote(*text);
  if (const auto* tensor = value.get_if<Tensor>()) return to_string(*tensor);
  if (const auto* td = value.get_if<TensorDict>()) return to_string(*td);
  if (const auto* list = value.get_if<List>()) return "[" + elements_text(*list, most) + "]";
  if (const auto* tuple = value.get_if<Tuple>()) return "(" + elements_text(*tuple, most) + ")";
  std::string text;
  for (const Item& item : *value.get_if<Dict>())
    text += (text.empty() ? "" : ", ") + quote(item.key) + ": " + to_string(item.value);
  return "{" + text + "}";
}

std::ostream& operator<<(std::ostream& out, const Key& key) { return out << key.path(); }
std::ostream& operator<<(std::ostream& out, const List& list) { return out << to_string(Value(list)); }
std::ostream& operator<<(std::ostream& out, const Tuple& tuple) { return out << to_string(Value(tuple)); }
std::ostream& operator<<(std::ostream& out, const Dict& dict) { return out << to_string(Value(dict)); }
std::ostream& operator<<(std::ostream& out, const TensorDict& td) { return out << to_string(td); }

}  // namespace sheaf
