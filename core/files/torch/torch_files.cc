// PyTorch keeps a pickle apart from the bytes of its storages: in a zip, or in the old format one after another.

#include <unordered_map>

#include "core/files/archive.h"
#include "core/files/formats.h"
#include "core/files/torch/values.h"
#include "core/value/access.h"

namespace sheaf::detail {
namespace {

/// The elements of a list get their positions as keys, and a lone value the key that a lone array gets.
TensorDict as_tree(const Value& value) {
  if (value.is<TensorDict>()) return value.as<TensorDict>();
  const Sequence* elements = sequence_of(value);
  if (elements == nullptr) return {{"arr_0", value}};
  TensorDict td;
  for (std::size_t i = 0; i < elements->size(); ++i) td.set(std::to_string(i), (*elements)[i]);
  return td;
}

void check_size(std::string_view key, std::uint64_t stored, const StoredArray& array) {
  if (stored != array.bytes()) fail(R"(its storage "{}" has {} bytes, but should have {})", key, stored, array.bytes());
}

class TorchArchive {
 public:
  TorchArchive(const Archive& archive, std::string_view folder, const LoadOptions& options)
      : archive_(archive), options_(options) {
    double unpacked = 0;
    for (const zip_stat_t& entry : archive.entries()) {
      if (const std::string_view name = entry.name; name.starts_with(folder))
        members_[name.substr(folder.size())] = &entry;
      if (entry.comp_method != ZIP_CM_STORE) unpacked += static_cast<double>(entry.size);
    }
    check_decompressed(unpacked, options);
    is_big_endian_ = has("byteorder") && text_of("byteorder") == "big";
  }

  bool has(const std::string& name) const { return members_.contains(name); }

  /// NAME.pkl has its storages in the folder NAME.
  Value unpickle(const std::string& name) const {
    const std::string text = text_of(name + ".pkl");
    std::string_view bytes = text;
    PickledArrays arrays(
        [&](std::string_view key, StoredArray array) {
          array.is_big_endian = is_big_endian_;
          Tensor storage;
          read(fmt::format("{}/{}", name, key), [&](const ByteStream& stream, std::uint64_t size) {
            check_size(key, size, array);
            storage = read_array(array, stream, options_.device);
          });
          return storage;
        },
        options_);
    return value_of(Pickle(bytes), arrays);
  }

 private:
  void read(const std::string& name, const std::function<void(const ByteStream&, std::uint64_t)>& take) const {
    const auto found = members_.find(name);
    if (found == members_.end()) fail(R"(it lacks its member "{}")", name.substr(0, 200));
    with_path("member", name, [&] {
      Archive::Reader reader(archive_, *found->second);
      take(reader.stream(), found->second->size);
      // PyTorch can be told to leave the checksums out.
      if (found->second->crc != 0) reader.finish();
    });
  }

  std::string text_of(const std::string& name) const {
    std::string text;
    read(name, [&](const ByteStream& stream, std::uint64_t size) { text.resize(size), stream(text.data(), size); });
    return text;
  }

  const Archive& archive_;
  const LoadOptions& options_;
  std::unordered_map<std::string_view, const zip_stat_t*> members_;
  bool is_big_endian_ = false;
};

}  // namespace

TensorDict load_torch(const Archive& archive, std::string_view folder, const LoadOptions& options) {
  const TorchArchive file(archive, folder, options);
  TensorDict td = as_tree(file.unpickle("data"));
  if (!file.has("constants.pkl")) return td;
  // TorchScript's code has these names for the tensors that are no attributes. Those of a frozen module are all here.
  for (const Item& item : as_tree(file.unpickle("constants")).items())
    add_foreign_entry(td, "CONSTANTS.c" + item.key, item.value);
  return td;
}

// Five pickles: a mark, a version, facts about the machine, the contents, and the keys of the storages. Those follow in
// that order, each after its count of elements.
TensorDict load_legacy_torch(const InputFile& file, const LoadOptions& options) {
  const std::shared_ptr<void> mapping = file.map();
  std::string_view rest(static_cast<const char*>(mapping.get()), file.size());
  const Pickle mark(rest), version(rest), machine(rest), contents(rest), keys(rest);

  struct Place {
    std::uint64_t bytes, offset = 0;
  };
  std::unordered_map<std::string_view, Place> places;
  for (const Pickled& object : contents.objects()) {
    if (object.kind != Pickled::Kind::reference) continue;
    const StorageReference reference(object);
    places.emplace(reference.key, Place{reference.bytes});
  }
  std::uint64_t offset = file.size() - rest.size();
  for (const Pickled* key : keys.root().items) {
    const auto place = places.find(key->as_text());
    if (place == places.end()) fail("it is damaged: it lists a storage that nothing uses");
    place->second.offset = offset + sizeof(std::int64_t);
    offset = place->second.offset + place->second.bytes;
    if (offset > file.size()) fail("its storages take more than its {} bytes, so it was cut short", file.size());
  }

  const ArraySource source(file, options);
  PickledArrays arrays(
      [&](std::string_view key, const StoredArray& array) {
        const Place& place = places.at(key);
        if (place.offset == 0) fail(R"(it lacks its storage "{}")", key.substr(0, 200));
        check_size(key, place.bytes, array);
        return source.at(place.offset, array);
      },
      options);
  return as_tree(value_of(contents, arrays));
}

}  // namespace sheaf::detail
