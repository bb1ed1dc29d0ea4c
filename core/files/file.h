#pragma once

// Files whose errors are sheaf's, with the system's reason. The caller adds the path, through `with_path`.

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <string>

#include "core/base/fail.h"
#include "core/base/immovable.h"

namespace sheaf::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

/// Gives the next bytes of something, or throws.
using ByteStream = std::function<void(void* out, std::size_t bytes)>;

class InputFile {
 public:
  explicit InputFile(const std::string& path);
  /// A file in memory, such as a member of an archive.
  InputFile(const ByteStream& contents, std::uint64_t size);

  std::uint64_t size() const { return size_; }
  int descriptor() const { return fileno(file_.get()); }
  void read(std::uint64_t offset, void* out, std::size_t bytes) const;
  /// Up to `bytes` from the start.
  std::string start(std::size_t bytes) const;
  /// The whole file, copy-on-write. It outlives this object.
  std::shared_ptr<void> map() const;

 private:
  std::unique_ptr<std::FILE, CloseFile> file_;
  std::uint64_t size_ = 0;
};

/// Writes beside the target, and takes its place only when whole and on disk. Dropped before that, it leaves nothing.
/// Where the file system allows, it has no name until then, so that a kill leaves nothing either.
class ReplacementFile : Immovable {
 public:
  explicit ReplacementFile(const std::string& path);
  ~ReplacementFile();

  void write(const void* data, std::size_t bytes);
  void commit();

 private:
  std::string target_, folder_, temporary_;
  std::unique_ptr<std::FILE, CloseFile> file_;
  bool has_temporary_name_ = false;
};

/// A new file that grows by whole pieces. Each is with the system when `append` returns, so a kill loses none.
class AppendedFile {
 public:
  /// Makes its folders too.
  explicit AppendedFile(const std::string& path);

  /// If it fails, the file is as it was.
  void append(std::string_view bytes);

 private:
  std::unique_ptr<std::FILE, CloseFile> file_;
  std::int64_t size_ = 0;
};

/// The real path of a file that the one at `path` names. Throws unless it is in that one's folder, or below. If `path`
/// is a link, as all are in Hugging Face's cache, the folder that it leads to counts too.
std::string path_beside(const std::string& path, const std::string& name);

/// Runs `call`, and starts any error with the op and the path.
template <class Call>
auto with_path(const char* op, std::string_view path, const Call& call) {
  return with_context(call, [&](const char* cause) { return fmt::format(R"({}: "{}": {})", op, path, cause); });
}

}  // namespace sheaf::detail
