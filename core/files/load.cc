// Tells the formats apart by their first bytes, since names mislead.

#include "core/files/formats.h"
#include "core/files/npy.h"
#include "core/files/structure.h"

namespace sheaf {

using namespace detail;
using namespace std::string_view_literals;

namespace {

enum class Format : std::uint8_t { safetensors, npy, npz };

Format format_of(const InputFile& file) {
  const std::string start = file.start(9);
  if (start.size() < 9) fail("it has only {} bytes, so it is empty or was cut short", start.size());
  if (start.starts_with(npy_magic)) return Format::npy;
  // safetensors has no mark of its own, and its header's length can look like another format's.
  if (std::string_view(start).ends_with("\0\0\0\0{"sv)) return Format::safetensors;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Format::npz;
  if (start.starts_with("\x80\x02\x8a\x0a")) {
    fail(
        "it is an old PyTorch pickle, which only Python can read; if you trust it, convert it with: "
        "safetensors.torch.save_file(torch.load(PATH, weights_only=False), NEW_PATH)");
  }
  if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    fail(R"(it is a pickle, which only Python can read; convert a dict of arrays with: )"
         R"(numpy.savez(NEW_PATH, **pickle.load(open(PATH, "rb"))))");
  }
  if (start.starts_with("\x89HDF"))
    fail(
        "it is an HDF5 file; convert its arrays with: numpy.savez(NEW_PATH, **{{k: h5py.File(PATH)[k] for k in "
        "KEYS}})");
  if (start.starts_with("\x1f\x8b")) fail("it is compressed with gzip; unpack it with gunzip");
  if (start.starts_with("version ")) fail("it is a Git LFS pointer, not the data; fetch that with: git lfs pull");
  if (start[8] != '{') fail("it is not a safetensors, .npy or .npz file");
  return Format::safetensors;
}

}  // namespace

TensorDict load(const FilePath& path, const LoadOptions& options) {
  return with_path("load", path.string(), [&] {
    const InputFile file(path.string());
    const Format format = format_of(file);
    if (format == Format::safetensors) return load_safetensors(file, options);
    return format == Format::npy ? load_npy(file, options) : load_npz(file, options);
  });
}

Metadata load_metadata(const FilePath& path) {
  return with_path("load_metadata", path.string(), [&] {
    const InputFile file(path.string());
    Metadata metadata = format_of(file) == Format::safetensors ? load_safetensors_metadata(file) : Metadata();
    metadata.erase(structure_key);
    return metadata;
  });
}

}  // namespace sheaf
