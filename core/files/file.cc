#include "core/files/file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>

#include "core/fail.h"

namespace sheaf::detail {
namespace {

[[noreturn]] void fail_with_errno(const char* action) {
  fail("cannot {}: {}", action, std::generic_category().message(errno));
}

/// Follows symbolic links, so that saving through one replaces the file and not the link.
std::string resolved(const std::string& path) {
  const std::unique_ptr<char, decltype(&std::free)> real(realpath(path.c_str(), nullptr), &std::free);
  return real ? real.get() : path;
}

}  // namespace

InputFile::InputFile(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) fail_with_errno("open it");
  if (!S_ISREG(status.st_mode)) fail("it is {}", S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  file_.reset(std::fopen(path.c_str(), "rbe"));
  if (!file_ || fstat(fileno(file_.get()), &status) != 0) fail_with_errno("open it");
  size_ = static_cast<std::uint64_t>(status.st_size);
}

void InputFile::read(std::uint64_t offset, void* out, std::size_t bytes) const {
  if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0) fail_with_errno("read it");
  if (std::fread(out, 1, bytes, file_.get()) == bytes) return;
  if (std::ferror(file_.get()) != 0) fail_with_errno("read it");
  fail("it ends early, so it was cut short");
}

ReplacementFile::ReplacementFile(const std::string& path) : target_(resolved(path)) {
  struct stat old {};
  const bool exists = stat(target_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) fail("it is {}", S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
  std::random_device random;
  temporary_ = fmt::format("{}.sheaf-{:08x}{:08x}.tmp", target_.substr(0, target_.rfind('/') + 1), random(), random());
  file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
  if (!file_) fail_with_errno("create it");
  if (exists) fchmod(fileno(file_.get()), old.st_mode & 0777);
}

ReplacementFile::~ReplacementFile() {
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void ReplacementFile::write(const void* data, std::size_t bytes) {
  if (std::fwrite(data, 1, bytes, file_.get()) != bytes) fail_with_errno("write it");
}

void ReplacementFile::commit() {
  if (std::fflush(file_.get()) != 0 || fsync(fileno(file_.get())) != 0) fail_with_errno("write it");
  if (std::fclose(file_.release()) != 0) fail_with_errno("write it");
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno("replace it");
  temporary_.clear();
}

}  // namespace sheaf::detail
