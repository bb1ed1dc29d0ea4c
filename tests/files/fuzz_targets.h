#pragma once

// What libFuzzer drives, and what the ordinary tests replay.

#include <span>
#include <string_view>

namespace sheaf::test {

struct FuzzTarget {
  /// Its corpus is the files in tests/fixtures/files that have this extension.
  std::string_view name;
  /// False if the input was refused with a sheaf::Error. Any other exception is a fault.
  bool (*accepts)(std::string_view input);
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace sheaf::test
