#pragma once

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
};

/// Writes a safetensors file, with each tensor under its path. Batch sizes, order, ties and other entries go in the
/// metadata. The file is replaced at once or not at all.
void save(const TensorDict& td, const FilePath& path, const SaveOptions& options = {});

/// Reads a safetensors file, whoever wrote it. Integer types that sheaf lacks are widened.
TensorDict load(const FilePath& path, const LoadOptions& options = {});

/// Reads only the metadata, without what `save` adds of its own.
Metadata load_metadata(const FilePath& path);

}  // namespace sheaf
