// Tells the formats apart by their contents, since names mislead.

#include <algorithm>

#include "core/files/archive.h"
#include "core/files/formats.h"
#include "core/files/numpy/npy.h"
#include "core/files/structure.h"
#include "core/files/torch/pickle.h"
#include "core/tensordict/tree.h"

namespace sheaf {

using namespace detail;
using namespace std::string_view_literals;

namespace {

/// The folder of the outermost member that has this name.
std::optional<std::string_view> folder_with(const Archive& archive, std::string_view wanted) {
  std::optional<std::string_view> found;
  for (const zip_stat_t& entry : archive.entries()) {
    const std::string_view name = entry.name, folder = name.substr(0, name.rfind('/') + 1);
    if (name.substr(folder.size()) == wanted && (!found || folder.size() < found->size())) found = folder;
  }
  return found;
}

TensorDict load_zip(const InputFile& file, const LoadOptions& options, bool is_inner) {
  const Archive archive(file);
  if (const auto folder = folder_with(archive, "data.pkl")) return load_torch(archive, *folder, options);
  if (folder_with(archive, "archive_format"))
    fail("it is from torch.export; save its weights with: torch.save(torch.export.load(PATH).state_dict, NEW_PATH)");
  const bool holds_files =
      folder_with(archive, "data") || std::ranges::any_of(archive.entries(), [](const zip_stat_t& entry) {
        const std::string_view name = entry.name;
        return name.ends_with(".pth") || name.ends_with(".pt");
      });
  if (!holds_files) return load_npz(archive, options);
  if (is_inner) fail("it is an archive of files within another; unpack the outer one");
  return load_bundle(archive, options);
}

TensorDict load_any(const InputFile& file, const std::string* path, const LoadOptions& options) {
  switch (format_of(file)) {
    case Format::safetensors: return load_safetensors(file, options);
    case Format::npy: return load_npy(file, options);
    case Format::zip: return load_zip(file, options, path == nullptr);
    case Format::legacy_torch: return load_legacy_torch(file, options);
    case Format::json:
      if (path != nullptr) return load_shards(file, *path, options);
      fail("it is JSON, where tensors should be");
    case Format::onnx: fail("it is not a safetensors, .npy or .npz file; if it is an ONNX model, use nn::load_onnx");
    default: fail("it is not a safetensors, .npy or .npz file, nor one of PyTorch's");
  }
}

}  // namespace

Format detail::format_of(const InputFile& file) {
  const std::string bytes = file.start(64);
  const std::string_view start = bytes;
  if (start.size() < 9) fail("it has only {} bytes, so it is empty or was cut short", start.size());
  if (start.starts_with(npy_magic)) return Format::npy;
  // safetensors has no mark of its own, and its header's length can look like another format's.
  if (start.substr(4).starts_with("\0\0\0\0{"sv)) return Format::safetensors;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Format::zip;
  if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    // From protocol 4 on, the length of a frame comes first.
    if (legacy_torch_magic.starts_with(
            start.substr(std::min<std::size_t>(start[2] == '\x95' ? 11 : 2, start.size()), legacy_torch_magic.size())))
      return Format::legacy_torch;
    fail(R"(it is a pickle that torch.save did not write; convert a dict of arrays with: )"
         R"(numpy.savez(NEW_PATH, **pickle.load(open(PATH, "rb"))))");
  }
  if (start.starts_with("\x89HDF"))
    fail(
        "it is an HDF5 file; convert its arrays with: numpy.savez(NEW_PATH, **{{k: h5py.File(PATH)[k] for k in "
        "KEYS}})");
  if (start.starts_with("\x1f\x8b")) fail("it is compressed with gzip; unpack it with gunzip");
  if (start.starts_with("version ")) fail("it is a Git LFS pointer, not the data; fetch that with: git lfs pull");
  const std::size_t first = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (first != std::string_view::npos && start[first] == '{') return Format::json;
  if (first != std::string_view::npos && start[first] == '<')
    fail("it is a web page, not the data; download the raw file");
  // A model starts with its version, which is field 1.
  if (start[0] == '\x08') return Format::onnx;
  return start[8] == '{' ? Format::safetensors : Format::unknown;
}

TensorDict detail::load_inner(const InputFile& file, const LoadOptions& options) {
  return load_any(file, nullptr, options);
}

void detail::add_foreign_entry(TensorDict& td, std::string name, Value value) {
  for (std::size_t slash = name.find('/'), parts = 1; slash != std::string::npos; slash = name.find('/', slash + 1)) {
    if (++parts > max_depth) fail(R"(the name "{}" has more than {} parts)", name.substr(0, 200), max_depth);
    const Value* parent = find_entry(td, std::string_view(name).substr(0, slash));
    if (parent != nullptr && !parent->is<TensorDict>()) name[slash] = '_';
  }
  for (int tries = 0; find_entry(td, name) != nullptr; name += '_') {
    if (++tries > 100) fail(R"(it has over 100 keys that read as "{}")", name.substr(0, 200));
  }
  insert_entry("its contents", td, name, std::move(value));
}

TensorDict load(const FilePath& path, const LoadOptions& options) {
  return with_path("load", path.string(), [&] { return load_any(InputFile(path.string()), &path.string(), options); });
}

Metadata load_metadata(const FilePath& path) {
  return with_path("load_metadata", path.string(), [&] {
    const InputFile file(path.string());
    const Format format = format_of(file);
    if (format == Format::unknown) fail("it is not a safetensors, .npy or .npz file, nor one of PyTorch's");
    Metadata metadata = format == Format::safetensors ? load_safetensors_metadata(file) : Metadata();
    metadata.erase(structure_key);
    return metadata;
  });
}

}  // namespace sheaf
