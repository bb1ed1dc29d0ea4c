#include "core/base/suggest.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <numeric>
#include <set>

namespace sheaf::detail {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> paths_of(const Keys& keys) {
  std::vector<std::string> paths;
  for (const Key& key : keys) paths.push_back(key.path());
  return paths;
}

std::string quoted_list(const std::vector<std::string>& names) {
  constexpr std::size_t most = 20;
  std::string text = names.empty() ? "none" : "";
  for (std::size_t i = 0; i < std::min(names.size(), most); ++i)
    text += fmt::format(R"({}"{}")", i == 0 ? "" : ", ", names[i]);
  return names.size() > most ? fmt::format("{} and {} more", text, names.size() - most) : text;
}

std::string quoted_list(const Keys& keys) { return quoted_list(paths_of(keys)); }

std::string suggestion(std::string_view name, const std::vector<std::string>& known) {
  constexpr std::size_t longest = 256;  // The comparison is quadratic.
  const std::string* best = nullptr;
  std::size_t limit = name.size() / 2 + 1;
  for (const std::string& candidate : known) {
    if (std::max(name.size(), candidate.size()) > longest) continue;
    // The right name in another child is a likely slip, however long the path.
    const bool is_nested = candidate.ends_with("/" + std::string(name));
    const std::size_t distance = is_nested ? std::min<std::size_t>(2, name.size() / 2) : edit_distance(name, candidate);
    if (distance >= limit) continue;
    best = &candidate;
    limit = distance;
  }
  return best != nullptr ? fmt::format(R"( (did you mean "{}"?))", *best) : "";
}

const char* interned(const std::string& name) {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return names.insert(name).first->c_str();
}

}  // namespace sheaf::detail
