#include "core/files/archive.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace sheaf::detail {
namespace {

/// No deflate stream grows by more than this.
constexpr std::uint64_t best_deflate_ratio = 1032;

zip_t* open_archive(const InputFile& file) {
  const int descriptor = fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);  // libzip closes what it is given.
  int code = 0;
  if (zip_t* archive = zip_fdopen(descriptor, 0, &code)) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  close(descriptor);
  if (code == ZIP_ER_NOZIP) fail("it is a zip archive that lacks its directory, so it was cut short");
  fail("cannot read its zip directory: {}", reason);
}

}  // namespace

Archive::Archive(const InputFile& file) : archive_(open_archive(file), &zip_discard) {
  std::uint64_t unclaimed = file.size();
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive_.get(), static_cast<zip_uint64_t>(index), 0, &entry) != 0)
      fail("cannot read its zip directory: {}", zip_strerror(archive_.get()));
    const std::string_view name = entry.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store")) continue;
    if (entry.comp_size > unclaimed)
      fail(R"(its members, up to "{}", claim more than its {} bytes)", name, file.size());
    unclaimed -= entry.comp_size;
    if ((entry.comp_method == ZIP_CM_STORE && entry.size > entry.comp_size) ||
        (entry.comp_method == ZIP_CM_DEFLATE && entry.size / best_deflate_ratio > entry.comp_size))
      fail(R"(its member "{}" claims {} bytes, which its {} cannot unpack to)", name, entry.size, entry.comp_size);
    entries_.push_back(entry);
  }
}

Archive::Reader::Reader(const Archive& archive, const zip_stat_t& entry)
    : file_(zip_fopen_index(archive.archive_.get(), entry.index, 0), &zip_fclose) {
  if (!file_) fail("cannot unpack it: {}", zip_strerror(archive.archive_.get()));
}

ByteStream Archive::Reader::stream() {
  return [this](void* out, std::size_t bytes) {
    for (std::size_t done = 0, count = 0; done < bytes; done += count) {
      count = read_some(static_cast<char*>(out) + done, bytes - done);
      if (count == 0) fail("it unpacks to less than its zip directory says");
    }
  };
}

void Archive::Reader::finish() {
  // libzip compares the checksum only when it meets the end.
  char extra = 0;
  if (read_some(&extra, 1) != 0) fail("it unpacks to more than its zip directory says");
}

std::size_t Archive::Reader::read_some(void* out, std::size_t most) {
  // zlib counts in 32 bits, and a piece that stays in the cache is quicker to sum.
  const zip_int64_t count = zip_fread(file_.get(), out, std::min<std::size_t>(most, 1 << 18));
  if (count < 0) fail("it is damaged: {}", zip_file_strerror(file_.get()));
  return static_cast<std::size_t>(count);
}

void check_decompressed(double bytes, const LoadOptions& options) {
  if (bytes > static_cast<double>(options.max_decompressed_bytes)) {
    fail(
        "its compressed arrays would take {:.0f} bytes, over the limit of {}; raise max_decompressed_bytes, or save "
        "them uncompressed",
        bytes, options.max_decompressed_bytes);
  }
}

}  // namespace sheaf::detail
