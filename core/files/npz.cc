// A .npz file is a zip archive of .npy files, which libzip reads.

#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>

#include "core/files/formats.h"
#include "core/files/npy.h"
#include "core/files/structure.h"

namespace sheaf::detail {
namespace {

/// No deflate stream grows by more than this.
constexpr std::uint64_t best_deflate_ratio = 1032;

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const InputFile& file) {
  const int descriptor = fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);  // libzip closes what it is given.
  int code = 0;
  Archive archive(zip_fdopen(descriptor, 0, &code), &zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  close(descriptor);
  if (code == ZIP_ER_NOZIP) fail("it is a zip archive that lacks its directory, so it was cut short");
  fail("cannot read its zip directory: {}", reason);
}

/// A member, open at its data.
class Member {
 public:
  Member(zip_t* archive, const zip_stat_t& entry) : file_(zip_fopen_index(archive, entry.index, 0), &zip_fclose) {
    if (!file_) fail("cannot unpack it: {}", zip_strerror(archive));
    header_ = read_npy_header(stream(), entry.size, true);
    if (const std::uint64_t stray = entry.size - header_.size - header_.data_size; stray != 0)
      fail("it has {} stray bytes after an array", stray);
  }

  /// What its value will take, which widening makes more than its data.
  double memory() const {
    const auto count = static_cast<double>(header_.array.shape.numel());
    if (header_.array.type == nullptr) return count * sizeof(Value) + static_cast<double>(header_.data_size);
    return count * static_cast<double>(element_size(header_.array.type->dtype));
  }

  Value read(Device device) {
    Value value = read_npy_data(header_, stream(), device);
    // libzip compares the checksum only when it meets the end.
    char extra = 0;
    if (read_some(&extra, 1) != 0) fail("it unpacks to more than its zip directory says");
    return value;
  }

 private:
  std::size_t read_some(void* out, std::size_t most) {
    // zlib counts in 32 bits, and a piece that stays in the cache is quicker to sum.
    const zip_int64_t count = zip_fread(file_.get(), out, std::min<std::size_t>(most, 1 << 18));
    if (count < 0) fail("it is damaged: {}", zip_file_strerror(file_.get()));
    return static_cast<std::size_t>(count);
  }

  ByteStream stream() {
    return [this](void* out, std::size_t bytes) {
      for (std::size_t done = 0, count = 0; done < bytes; done += count) {
        count = read_some(static_cast<char*>(out) + done, bytes - done);
        if (count == 0) fail("it unpacks to less than its zip directory says");
      }
    };
  }

  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_;
  NpyHeader header_;
};

std::string_view key_of(const zip_stat_t& entry) {
  std::string_view name = entry.name;
  if (name.ends_with(".npy") || name.ends_with(".NPY")) name.remove_suffix(4);
  return name;
}

/// The members that should be arrays, with sizes that the file can bear out.
std::vector<zip_stat_t> list_arrays(zip_t* archive, std::uint64_t file_size) {
  std::vector<zip_stat_t> entries;
  std::uint64_t unclaimed = file_size;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive, static_cast<zip_uint64_t>(index), 0, &entry) != 0)
      fail("cannot read its zip directory: {}", zip_strerror(archive));
    const std::string_view name = entry.name;
    if (name.ends_with("/data.pkl")) {
      fail(
          "it is a PyTorch pickle, which only Python can read; convert it with: "
          "safetensors.torch.save_file(torch.load(PATH), NEW_PATH)");
    }
    // What archivers add when a person packs the files again.
    if (name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store")) continue;
    if (entry.comp_size > unclaimed) fail(R"(its members, up to "{}", claim more than its {} bytes)", name, file_size);
    unclaimed -= entry.comp_size;
    if ((entry.comp_method == ZIP_CM_STORE && entry.size > entry.comp_size) ||
        (entry.comp_method == ZIP_CM_DEFLATE && entry.size / best_deflate_ratio > entry.comp_size))
      fail(R"(its member "{}" claims {} bytes, which its {} cannot unpack to)", name, entry.size, entry.comp_size);
    entries.push_back(entry);
  }
  return entries;
}

}  // namespace

TensorDict load_npz(const InputFile& file, const LoadOptions& options) {
  const Archive archive = open_archive(file);
  const std::vector<zip_stat_t> entries = list_arrays(archive.get(), file.size());

  // All headers come first, so that a refusal costs neither time nor memory. An error starts with the array's key,
  // since it may end in a line to paste.
  Dict values;
  double unpacked = 0;
  for (const zip_stat_t& entry : entries) {
    if (values.contains(key_of(entry))) fail(R"(it has the key "{}" twice)", key_of(entry));
    values.set(key_of(entry), none);
    const double memory = with_path("array", key_of(entry), [&] { return Member(archive.get(), entry).memory(); });
    if (entry.comp_method != ZIP_CM_STORE) unpacked += memory;
  }
  if (unpacked > static_cast<double>(options.max_decompressed_bytes)) {
    fail(
        "its compressed arrays would take {:.0f} bytes, over the limit of {}; raise max_decompressed_bytes, or save "
        "them with numpy.savez",
        unpacked, options.max_decompressed_bytes);
  }

  for (const zip_stat_t& entry : entries)
    values.set(key_of(entry),
               with_path("array", key_of(entry), [&] { return Member(archive.get(), entry).read(options.device); }));
  return decode_structure(nullptr, values);
}

}  // namespace sheaf::detail
