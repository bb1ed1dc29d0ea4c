// A safetensors file is the length of its header, as a little-endian u64, that JSON header, and the tensors' bytes.

#include <algorithm>
#include <tuple>

#include "core/files/array.h"
#include "core/files/formats.h"
#include "core/files/json.h"
#include "core/files/structure.h"
#include "core/tensor/impl.h"
#include "core/tensordict/tree.h"
#include "sheaf/autograd.h"
#include "sheaf/files.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

constexpr std::uint64_t largest_header = 100'000'000;
constexpr int header_levels = 8;
constexpr const char* metadata_key = "__metadata__";

struct StoredTensor {
  std::string name;
  StoredArray array;
  std::uint64_t begin, end;
};

StoredTensor parse_tensor(const std::string& name, const Json& json) {
  if (!json.contains("dtype") || !json.contains("shape") || !json.contains("data_offsets"))
    fail("a tensor needs a dtype, a shape and data_offsets");
  const Json &dtype = json["dtype"], &offsets = json["data_offsets"];
  const auto types = stored_types();
  const auto type =
      std::find_if(types.begin(), types.end(), [&](const StoredType& t) { return dtype == t.safetensors_name; });
  if (type == types.end())
    fail("sheaf has no type for {}; convert the tensor before saving it", dtype.dump().substr(0, 40));
  if (!offsets.is_array() || offsets.size() != 2 || !offsets[0].is_number_unsigned() ||
      !offsets[1].is_number_unsigned()) {
    fail("data_offsets must be two byte counts");
  }
  StoredTensor tensor = {name, {&*type, parse_shape(json["shape"])}, offsets[0], offsets[1]};
  const std::uint64_t bytes = tensor.array.bytes();
  if (tensor.end < tensor.begin || tensor.end - tensor.begin != bytes) {
    fail("{} {} takes {} bytes, but its offsets are {} and {}", type->safetensors_name, tensor.array.shape, bytes,
         tensor.begin, tensor.end);
  }
  return tensor;
}

/// A header that has been checked against the file's size, before any tensor is allocated.
struct Header {
  explicit Header(const InputFile& file) {
    std::uint64_t length = 0;
    file.read(0, &length, sizeof length);
    if (length > largest_header) fail("its header has {} bytes, over the limit of {}", length, largest_header);
    data_start = sizeof length + length;
    if (data_start > file.size())
      fail("its header has {} bytes but the file only {}, so it was cut short", length, file.size());
    std::string text(length, '\0');
    file.read(sizeof length, text.data(), length);

    // Each entry is dropped once it is read. A tree of them all would outgrow the caches, and slow every allocation.
    std::string name;
    parse_json(text, header_levels, "its header", [&](int depth, Json::parse_event_t event, Json& json) {
      using Event = Json::parse_event_t;
      if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
      if (event == Event::key) {
        name = json.get<std::string>();
        return true;
      }
      if (name == metadata_key) {
        read_metadata(json);
      } else {
        tensors.push_back(at_key(Trail() / name, [&] { return parse_tensor(name, json); }));
      }
      return false;
    });
    check_tiling(file.size() - data_start);
  }

  void read_metadata(const Json& json) {
    if (json.is_null()) return;
    if (!json.is_object()) fail("its metadata is not a map of strings");
    for (const auto& entry : json.items()) {
      if (!entry.value().is_string()) fail(R"(its metadata "{}" is not a string)", entry.key());
      metadata[entry.key()] = entry.value();
    }
  }

  void check_tiling(std::uint64_t data_size) {
    std::ranges::sort(tensors, {}, [](const StoredTensor& x) { return std::tie(x.begin, x.end, x.name); });
    std::uint64_t end = 0;
    for (const StoredTensor& tensor : tensors) {
      if (tensor.begin != end)
        fail(R"("{}" starts at byte {} of the data, but the tensor before it ends at {})", tensor.name, tensor.begin,
             end);
      end = tensor.end;
    }
    if (end > data_size) fail("its tensors take {} bytes but only {} are there, so it was cut short", end, data_size);
    if (end < data_size) fail("it has {} stray bytes after its last tensor", data_size - end);
  }

  std::vector<StoredTensor> tensors;
  Metadata metadata;
  std::uint64_t data_start = 0;
};

}  // namespace

void save(const TensorDict& td, const FilePath& path, const SaveOptions& options) {
  with_path("save", path.string(), [&] {
    if (options.metadata.contains(structure_key)) fail(R"(the metadata key "{}" is reserved)", structure_key);
    Dict tensors;
    Json header = {{metadata_key, {{structure_key, encode_structure(td, tensors)}}}};
    for (const auto& [key, text] : options.metadata) header[metadata_key][checked_text(key)] = checked_text(text);

    // Wide types go first, so that each tensor is aligned to its own.
    std::vector<Item> order(tensors.begin(), tensors.end());
    const auto width = [](const Item& item) { return element_size(item.value.as<Tensor>().dtype()); };
    std::stable_sort(order.begin(), order.end(), [&](const Item& a, const Item& b) { return width(a) > width(b); });
    std::uint64_t end = 0;
    for (const Item& item : order) {
      const TensorImpl& tensor = impl(*item.value.get_if<Tensor>());
      const std::uint64_t begin = std::exchange(end, end + static_cast<std::uint64_t>(tensor.numel) * width(item));
      header[item.key] = {{"dtype", stored_types()[static_cast<std::size_t>(tensor.dtype)].safetensors_name},
                          {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
                          {"data_offsets", {begin, end}}};
    }
    std::string text = header.dump();
    text.append((8 - text.size() % 8) % 8, ' ');
    const std::uint64_t length = text.size();
    if (length > largest_header)
      fail("its header would have {} bytes, over the limit of {}; keep bulk data in tensors", length, largest_header);

    ReplacementFile file(path.string());
    file.write(&length, sizeof length);
    file.write(text.data(), length);
    for (const Item& item : order) {
      const Tensor tensor = detach(item.value), host = contiguous(tensor.device().is_cpu() ? tensor : tensor.cpu());
      file.write(lend(impl(host), Use::read), static_cast<std::size_t>(host.numel()) * width(item));
    }
    file.commit();
  });
}

TensorDict detail::load_safetensors(const InputFile& file, const LoadOptions& options) {
  const Header header(file);
  const ArraySource source(file, options);
  Dict tensors;
  for (const StoredTensor& stored : header.tensors) {
    tensors.set(stored.name, at_key(Trail() / stored.name,
                                    [&] { return source.at(header.data_start + stored.begin, stored.array); }));
  }
  const auto structure = header.metadata.find(structure_key);
  return decode_structure(structure != header.metadata.end() ? &structure->second : nullptr, tensors);
}

Metadata detail::load_safetensors_metadata(const InputFile& file) { return Header(file).metadata; }

}  // namespace sheaf
