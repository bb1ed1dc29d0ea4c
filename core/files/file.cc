#include "core/files/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <system_error>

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

/// Through this, a file without a name can be given one.
std::string link_to(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

/// Null where that cannot be done, as on NFS or without /proc.
std::FILE* create_nameless(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return nullptr;
  std::FILE* file = access(link_to(descriptor).c_str(), F_OK) == 0 ? fdopen(descriptor, "wb") : nullptr;
  if (file == nullptr) close(descriptor);
  return file;
}

/// Makes a new name survive a power cut. The file is in place by now, so a folder that refuses is no error.
void sync_folder(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace

InputFile::InputFile(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) fail_with_errno("open it");
  if (!S_ISREG(status.st_mode)) fail("it is {}", S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  file_.reset(std::fopen(path.c_str(), "rbe"));
  if (!file_ || fstat(descriptor(), &status) != 0) fail_with_errno("open it");
  size_ = static_cast<std::uint64_t>(status.st_size);
}

InputFile::InputFile(const ByteStream& contents, std::uint64_t size)
    : file_(fdopen(memfd_create("member", MFD_CLOEXEC), "r+b")), size_(size) {
  if (!file_) fail_with_errno("unpack it");
  char piece[1 << 16];
  for (std::uint64_t done = 0; done < size; done += sizeof piece) {
    const std::size_t count = std::min<std::uint64_t>(sizeof piece, size - done);
    contents(piece, count);
    if (std::fwrite(piece, 1, count, file_.get()) != count) fail_with_errno("unpack it");
  }
  if (std::fflush(file_.get()) != 0) fail_with_errno("unpack it");
}

void InputFile::read(std::uint64_t offset, void* out, std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor(), static_cast<char*>(out) + done, bytes - done, static_cast<off_t>(offset + done));
    if (count == 0) fail("it ends early, so it was cut short");
    if (count < 0 && errno != EINTR) fail_with_errno("read it");
    if (count > 0) done += static_cast<std::size_t>(count);
  }
}

std::string InputFile::start(std::size_t bytes) const {
  std::string text(std::min<std::uint64_t>(bytes, size_), '\0');
  read(0, text.data(), text.size());
  return text;
}

std::shared_ptr<void> InputFile::map() const {
  // Without a reservation, a file may be larger than memory.
  void* first = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor(), 0);
  if (first == MAP_FAILED) fail_with_errno("map it");
  return {first, [size = size_](void* mapping) { munmap(mapping, size); }};
}

AppendedFile::AppendedFile(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), error);
  if (error) fail("cannot make the folder: {}", error.message());
  file_.reset(std::fopen(path.c_str(), "wbxe"));
  if (!file_) fail_with_errno("create a file there");
}

void AppendedFile::append(std::string_view bytes) {
  const int descriptor = fileno(file_.get());
  for (std::int64_t done = 0; done < std::ssize(bytes);) {
    const ssize_t count =
        pwrite(descriptor, bytes.data() + done, bytes.size() - static_cast<std::size_t>(done), size_ + done);
    if (const int cause = errno; count < 0 && cause != EINTR) {
      if (ftruncate(descriptor, size_) == 0) errno = cause;
      fail_with_errno("write it");
    }
    done += std::max<ssize_t>(count, 0);
  }
  size_ += std::ssize(bytes);
}

std::string path_beside(const std::string& path, const std::string& name) {
  const auto folder_of = [](const std::string& file) { return file.substr(0, file.rfind('/') + 1); };
  const std::string parts = "/" + name + "/", joined = folder_of(path) + name;
  const bool is_plain =
      !name.starts_with('/') && parts.find("/../") == std::string::npos && name.find('\0') == std::string::npos;
  if (is_plain && access(joined.c_str(), F_OK) != 0) fail_with_errno("open it");
  const std::string real = is_plain ? resolved(joined) : "", own = resolved(folder_of(path) + ".");
  if (!real.starts_with(own == "/" ? own : own + "/") && !real.starts_with(folder_of(resolved(path))))
    fail("it lies outside the folder of the file that names it");
  return real;
}

ReplacementFile::ReplacementFile(const std::string& path)
    : target_(resolved(path)), folder_(target_.substr(0, target_.rfind('/') + 1) + ".") {
  struct stat old {};
  const bool exists = stat(target_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) fail("it is {}", S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
  std::random_device random;
  temporary_ = fmt::format("{}/.sheaf-{:08x}{:08x}.tmp", folder_, random(), random());
  file_.reset(create_nameless(folder_));
  if (!file_) {
    file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
    if (!file_) fail_with_errno("create it");
    has_temporary_name_ = true;
  }
  if (exists) fchmod(fileno(file_.get()), old.st_mode & 0777);
}

ReplacementFile::~ReplacementFile() {
  if (has_temporary_name_) std::remove(temporary_.c_str());
}

void ReplacementFile::write(const void* data, std::size_t bytes) {
  if (std::fwrite(data, 1, bytes, file_.get()) != bytes) fail_with_errno("write it");
}

void ReplacementFile::commit() {
  const int descriptor = fileno(file_.get());
  if (std::fflush(file_.get()) != 0 || fsync(descriptor) != 0) fail_with_errno("write it");
  // A link cannot replace a file, so it goes by way of the temporary name.
  if (!has_temporary_name_ &&
      linkat(AT_FDCWD, link_to(descriptor).c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fail_with_errno("create it");
  has_temporary_name_ = true;
  if (std::fclose(file_.release()) != 0) fail_with_errno("write it");
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno("replace it");
  has_temporary_name_ = false;
  sync_folder(folder_);
}

}  // namespace sheaf::detail
