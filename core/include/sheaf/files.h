#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "sheaf/tensordict.h"

namespace sheaf {

/// A file's path, from a string or a `std::filesystem::path`, whose header is slow to compile.
class FilePath {
 public:
  FilePath(const char* path) : path_(path) {}
  FilePath(std::string_view path) : path_(path) {}
  FilePath(std::string path) : path_(std::move(path)) {}
  template <class Path>
  requires requires(const Path& path) { path.native(); }
  FilePath(const Path& path) : path_(path.string()) {}

  const std::string& string() const { return path_; }

 private:
  std::string path_;
};

/// The free text of a safetensors file.
using Metadata = std::map<std::string, std::string>;

struct SaveOptions {
  /// The key "sheaf" is reserved.
  Metadata metadata = {};
};

struct LoadOptions {
  Device device = {};
  /// Maps the file, so that a CPU tensor's data is read only as it is used. Writes to the tensor never reach the file.
  /// Data that is in a zip or a pickle, is unaligned or needs converting is copied as usual. While a tensor lives,
  /// `save` may replace its file, but nothing may shorten or rewrite that in place.
  bool mmap = false;
  /// The most memory that the compressed members of a zip, such as a .npz, may take, together. More is refused before
  /// any is allocated.
  std::uint64_t max_decompressed_bytes = std::uint64_t{8} << 30;
};

/// Writes a safetensors file, with each tensor under its path. Batch sizes, order, ties and other entries go in the
/// metadata. The file is replaced at once or not at all.
void save(const TensorDict& td, const FilePath& path, const SaveOptions& options = {});

/// Reads a file of tensors, whoever wrote it and whatever its name: safetensors or an index of its shards, .npz, .npy,
/// what `torch.save` and `torch.jit.save` write, or a zip of Stable-Baselines3. It runs nothing from the file, and an
/// entry that is not data becomes a string that says what it was. The array of a .npy file gets the key "arr_0".
/// Integer types that sheaf lacks are widened.
TensorDict load(const FilePath& path, const LoadOptions& options = {});

/// Reads only the metadata, without what `save` adds of its own. Only safetensors files have any.
Metadata load_metadata(const FilePath& path);

/// What a file holds, for people to read: its keys, shapes and types, or an ONNX graph's inputs, outputs and ops.
std::string describe_file(const FilePath& path);

}  // namespace sheaf
