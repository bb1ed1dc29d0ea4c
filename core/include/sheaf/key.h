#pragma once

#include <cstddef>
#include <iosfwd>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sheaf {

/// A path into a TensorDict, such as "next/obs". A dot is an ordinary character.
class Key {
 public:
  Key(const char* path) : path_(path) {}
  Key(std::string_view path) : path_(path) {}
  Key(std::string path) : path_(std::move(path)) {}
  /// `Keys{{"next", "obs"}}` would be two keys, not Python's nested one: write "next/obs".
  Key(const char*, const char*) = delete;
  Key(std::nullptr_t) = delete;

  const std::string& path() const { return path_; }

  bool operator==(const Key&) const = default;

 private:
  std::string path_;
};

using Keys = std::vector<Key>;

std::ostream& operator<<(std::ostream& out, const Key& key);

}  // namespace sheaf
