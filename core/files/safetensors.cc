// A safetensors file is the length of its header, as a little-endian u64, that JSON header, and the tensors' bytes.

#include <algorithm>
#include <bit>
#include <tuple>

#include "core/files/file.h"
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

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t largest_header = 100'000'000;
constexpr int header_levels = 8;
constexpr const char* metadata_key = "__metadata__";

/// Reads `out.numel` stored elements into a contiguous CPU tensor.
using Reader = void (*)(const InputFile& file, std::uint64_t offset, const TensorImpl& out);

void read_directly(const InputFile& file, std::uint64_t offset, const TensorImpl& out) {
  file.read(offset, out.data, static_cast<std::size_t>(out.numel) * element_size(out.dtype));
}

template <class Stored, class Wide>
void read_widened(const InputFile& file, std::uint64_t offset, const TensorImpl& out) {
  constexpr std::int64_t piece = 4096;
  Stored stored[piece];
  for (std::int64_t start = 0; start < out.numel; start += piece) {
    const auto count = static_cast<std::size_t>(std::min(piece, out.numel - start));
    file.read(offset + static_cast<std::uint64_t>(start) * sizeof(Stored), stored, count * sizeof(Stored));
    for (std::size_t i = 0; i < count; ++i) {
      if (std::cmp_greater(stored[i], INT64_MAX)) fail("{} does not fit i64, the widest integer type", stored[i]);
      static_cast<Wide*>(out.at(start))[i] = static_cast<Wide>(stored[i]);  // NOLINT(bugprone-signed-char-misuse)
    }
  }
}

struct StoredType {
  std::string_view name;
  DType dtype;
  std::uint64_t size;
  Reader read = read_directly;
};

/// The first eight are in the order of DType.
constexpr StoredType stored_types[] = {
    {"BOOL", DType::boolean, 1, read_widened<std::uint8_t, bool>},
    {"U8", DType::u8, 1},
    {"I32", DType::i32, 4},
    {"I64", DType::i64, 8},
    {"F16", DType::f16, 2},
    {"BF16", DType::bf16, 2},
    {"F32", DType::f32, 4},
    {"F64", DType::f64, 8},
    {"I8", DType::i32, 1, read_widened<std::int8_t, std::int32_t>},
    {"I16", DType::i32, 2, read_widened<std::int16_t, std::int32_t>},
    {"U16", DType::i32, 2, read_widened<std::uint16_t, std::int32_t>},
    {"U32", DType::i64, 4, read_widened<std::uint32_t, std::int64_t>},
    {"U64", DType::i64, 8, read_widened<std::uint64_t, std::int64_t>},
};

struct StoredTensor {
  std::string name;
  const StoredType* type;
  Shape shape;
  std::uint64_t begin, end;
};

StoredTensor parse_tensor(const std::string& name, const Json& json) {
  if (!json.contains("dtype") || !json.contains("shape") || !json.contains("data_offsets"))
    fail("a tensor needs a dtype, a shape and data_offsets");
  const Json &dtype = json["dtype"], &offsets = json["data_offsets"];
  const auto* type = std::find_if(std::begin(stored_types), std::end(stored_types),
                                  [&](const StoredType& t) { return dtype == t.name; });
  if (type == std::end(stored_types))
    fail("sheaf has no type for {}; convert the tensor before saving it", dtype.dump().substr(0, 40));
  if (!offsets.is_array() || offsets.size() != 2 || !offsets[0].is_number_unsigned() ||
      !offsets[1].is_number_unsigned()) {
    fail("data_offsets must be two byte counts");
  }
  StoredTensor tensor = {name, type, parse_shape(json["shape"]), offsets[0], offsets[1]};
  const std::uint64_t bytes = static_cast<std::uint64_t>(tensor.shape.numel()) * type->size;
  if (tensor.end < tensor.begin || tensor.end - tensor.begin != bytes) {
    fail("{} {} takes {} bytes, but its offsets are {} and {}", type->name, tensor.shape, bytes, tensor.begin,
         tensor.end);
  }
  return tensor;
}

void refuse_other_formats(std::string_view start) {
  if (start.starts_with("PK\3\4") || start.starts_with("\x80")) {
    fail(
        "it is a zip archive or a pickle, not safetensors; convert a PyTorch file with: "
        "safetensors.torch.save_file(torch.load(PATH), NEW_PATH)");
  }
  if (start.starts_with("\x93NUMPY"))
    fail(
        R"(it is a .npy file, not safetensors; convert it with: safetensors.numpy.save_file({{"x": numpy.load(PATH)}}, NEW_PATH))");
  if (start.starts_with("version ")) fail("it is a Git LFS pointer, not the data; fetch that with: git lfs pull");
  fail("it is not a safetensors file");
}

/// A header that has been checked against the file's size, before any tensor is allocated.
struct Header {
  explicit Header(const InputFile& file) {
    char start[9] = {};
    if (file.size() < sizeof start) fail("it has only {} bytes, so it is not a safetensors file", file.size());
    file.read(0, start, sizeof start);
    std::uint64_t length = 0;
    std::memcpy(&length, start, sizeof length);
    if (start[8] != '{') refuse_other_formats({start, sizeof start});
    if (length > largest_header) fail("its header has {} bytes, over the limit of {}", length, largest_header);
    data_start = sizeof length + length;
    if (data_start > file.size())
      fail("its header has {} bytes but the file only {}, so it was cut short", length, file.size());
    std::string text(length, '\0');
    file.read(sizeof length, text.data(), length);

    const Json json = parse_json(text, header_levels, "its header");
    for (const auto& entry : json.items()) {
      if (entry.key() == metadata_key) {
        read_metadata(entry.value());
      } else {
        tensors.push_back(at_key(Trail() / entry.key(), [&] { return parse_tensor(entry.key(), entry.value()); }));
      }
    }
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
    std::stable_sort(tensors.begin(), tensors.end(),
                     [](const auto& a, const auto& b) { return std::tie(a.begin, a.end) < std::tie(b.begin, b.end); });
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

/// Runs `call`, and starts any error with the op and the file.
template <class Call>
auto with_path(const char* op, const FilePath& path, const Call& call) {
  try {
    return call();
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& error) {
    fail(R"({}: "{}": {})", op, path.string(), error.what());
  }
}

}  // namespace

void save(const TensorDict& td, const FilePath& path, const SaveOptions& options) {
  with_path("save", path, [&] {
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
      header[item.key] = {{"dtype", stored_types[static_cast<int>(tensor.dtype)].name},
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
      file.write(impl(host).data, static_cast<std::size_t>(host.numel()) * width(item));
    }
    file.commit();
  });
}

TensorDict load(const FilePath& path, const LoadOptions& options) {
  return with_path("load", path, [&] {
    const InputFile file(path.string());
    const Header header(file);
    Dict tensors;
    for (const StoredTensor& stored : header.tensors) {
      const Tensor host =
          allocate(stored.shape, stored.type->dtype, options.device.is_cpu() ? options.device : Device());
      at_key(Trail() / stored.name, [&] { stored.type->read(file, header.data_start + stored.begin, impl(host)); });
      tensors.set(stored.name, host.to(options.device));
    }
    const auto structure = header.metadata.find(structure_key);
    return decode_structure(structure != header.metadata.end() ? &structure->second : nullptr, tensors);
  });
}

Metadata load_metadata(const FilePath& path) {
  Metadata metadata = with_path("load_metadata", path, [&] { return Header(InputFile(path.string())).metadata; });
  metadata.erase(structure_key);
  return metadata;
}

}  // namespace sheaf
