// A zip of other files. Stable-Baselines3 saves its settings so, in the JSON file "data", beside files of PyTorch's.

#include <algorithm>
#include <cmath>

#include "core/files/archive.h"
#include "core/files/formats.h"
#include "core/files/json.h"

namespace sheaf::detail {
namespace {

constexpr std::pair<std::string_view, double> special_reals[] = {
    {"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};

/// Python writes those bare, which is not JSON. They become strings, marked by a first character of 0.
std::string with_reals_quoted(std::string_view text) {
  std::string result;
  for (bool is_in_string = false; !text.empty();) {
    const auto* special = std::ranges::find_if(
        special_reals, [&](const auto& real) { return !is_in_string && text.starts_with(real.first); });
    const bool is_special = special != std::end(special_reals);
    const std::string_view next = is_special ? special->first : text.substr(0, text[0] == '\\' ? 2 : 1);
    is_special ? result.append(R"("\u0000)").append(next).append("\"") : result.append(next);
    is_in_string ^= next == "\"";
    text.remove_prefix(next.size());
  }
  return result;
}

Value value_of(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float() || (json.is_number_unsigned() && json.get<std::int64_t>() < 0)) return json.get<double>();
  if (json.is_number()) return json.get<std::int64_t>();
  if (json.is_string()) {
    const std::string_view text = json.get_ref<const std::string&>();
    for (const auto& [name, real] : special_reals) {
      if (text.starts_with('\0') && text.substr(1) == name) return real;
    }
    return text;
  }
  if (json.is_array()) {
    List elements;
    for (const Json& element : json) elements.push_back(value_of(element));
    return elements;
  }
  if (json.is_null()) return none;
  TensorDict td;
  // Beside the pickle of an object are its type and its plain fields.
  for (const auto& entry : json.items())
    add_foreign_entry(td, entry.key(), entry.key() == ":serialized:" ? "<pickled object>" : value_of(entry.value()));
  return td;
}

Value read_member(const Archive& archive, const zip_stat_t& entry, std::string_view& name, const LoadOptions& options) {
  const std::string_view last = name.substr(name.rfind('/') + 1),
                         ending = last.substr(std::min(last.rfind('.'), last.size()));
  const bool has_tensors = ending == ".pth" || ending == ".pt" || last == "parameters",
             is_json = last == "data" || ending == ".json", is_text = ending == ".txt" || last.ends_with("_version");
  if (!has_tensors && !is_json && !is_text) return fmt::format("<file of {} bytes>", entry.size);
  Archive::Reader reader(archive, entry);
  const InputFile file(reader.stream(), entry.size);
  reader.finish();
  if (is_text) return file.start(file.size());
  name.remove_suffix(ending.size());
  return has_tensors ? load_inner(file, options)
                     : value_of(parse_json(with_reals_quoted(read_json_text(file)), max_depth - 1, "it"));
}

}  // namespace

TensorDict load_bundle(const Archive& archive, const LoadOptions& options) {
  double unpacked = 0;
  for (const zip_stat_t& entry : archive.entries())
    unpacked += entry.comp_method != ZIP_CM_STORE ? static_cast<double>(entry.size) : 0;
  check_decompressed(unpacked, options);
  const LoadOptions each = {options.device, false, options.max_decompressed_bytes / archive.entries().size()};

  TensorDict td;
  for (const zip_stat_t& entry : archive.entries()) {
    std::string_view name = entry.name;
    Value value = with_path("member", entry.name, [&] { return read_member(archive, entry, name, each); });
    add_foreign_entry(td, std::string(name), std::move(value));
  }
  return td;
}

}  // namespace sheaf::detail
