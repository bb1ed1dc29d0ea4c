// A .npz file is a zip archive of .npy files.

#include "core/files/archive.h"
#include "core/files/formats.h"
#include "core/files/numpy/npy.h"
#include "core/files/structure.h"

namespace sheaf::detail {
namespace {

/// A member, open at its data.
class Member {
 public:
  Member(const Archive& archive, const zip_stat_t& entry)
      : reader_(archive, entry), header_(read_npy_header(reader_.stream(), entry.size)) {
    if (const std::uint64_t stray = entry.size - header_.size - header_.data_size; stray != 0 && !header_.is_pickle)
      fail("it has {} stray bytes after an array", stray);
  }

  /// What its value will take, which widening makes more than its data.
  double memory() const {
    const auto count = header_.is_pickle ? 0 : static_cast<double>(header_.array.shape.numel());
    if (header_.array.type == nullptr) return count * sizeof(Value) + static_cast<double>(header_.data_size);
    return count * static_cast<double>(element_size(header_.array.type->dtype));
  }

  Value read(Device device) {
    if (header_.is_pickle) return fmt::format("<pickled object array of shape {}>", header_.array.shape);
    Value value = read_npy_data(header_, reader_.stream(), device);
    reader_.finish();
    return value;
  }

 private:
  Archive::Reader reader_;
  NpyHeader header_;
};

std::string_view key_of(const zip_stat_t& entry) {
  std::string_view name = entry.name;
  if (name.ends_with(".npy") || name.ends_with(".NPY")) name.remove_suffix(4);
  return name;
}

}  // namespace

TensorDict load_npz(const Archive& archive, const LoadOptions& options) {
  // All headers come first, so that a refusal costs neither time nor memory. An error starts with the array's key,
  // since it may end in a line to paste.
  Dict values;
  double unpacked = 0;
  for (const zip_stat_t& entry : archive.entries()) {
    if (values.contains(key_of(entry))) fail(R"(it has the key "{}" twice)", key_of(entry));
    values.set(key_of(entry), none);
    const double memory = with_path("array", key_of(entry), [&] { return Member(archive, entry).memory(); });
    if (entry.comp_method != ZIP_CM_STORE) unpacked += memory;
  }
  check_decompressed(unpacked, options);

  for (const zip_stat_t& entry : archive.entries())
    values.set(key_of(entry),
               with_path("array", key_of(entry), [&] { return Member(archive, entry).read(options.device); }));
  return decode_structure(nullptr, values);
}

}  // namespace sheaf::detail
