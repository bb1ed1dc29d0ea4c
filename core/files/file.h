#pragma once

// Files whose errors are sheaf's, with the system's reason. The caller adds the path.

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

namespace sheaf::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

class InputFile {
 public:
  explicit InputFile(const std::string& path);

  std::uint64_t size() const { return size_; }
  void read(std::uint64_t offset, void* out, std::size_t bytes) const;

 private:
  std::unique_ptr<std::FILE, CloseFile> file_;
  std::uint64_t size_ = 0;
};

/// Writes beside the target, and takes its place only when whole and on disk. Dropped before that, it leaves nothing.
class ReplacementFile {
 public:
  explicit ReplacementFile(const std::string& path);
  ~ReplacementFile();
  ReplacementFile(const ReplacementFile&) = delete;
  ReplacementFile& operator=(const ReplacementFile&) = delete;

  void write(const void* data, std::size_t bytes);
  void commit();

 private:
  std::string target_, temporary_;
  std::unique_ptr<std::FILE, CloseFile> file_;
};

}  // namespace sheaf::detail
