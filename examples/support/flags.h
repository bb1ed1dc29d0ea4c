#pragma once

#include <sheaf/device.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

struct Flags {
  std::vector<sheaf::Device> devices = {};
  std::uint64_t seed = 0;
  std::int64_t steps = 0;
  int threads = 1;
  /// A folder, which exists by the time the example runs.
  std::string out = {};
};

/// Reads the command line over `defaults`, applies the seed and the threads, and calls `example`. Returns the exit
/// code, and prints any error.
int run_example(int argc, char** argv, const std::string& title, Flags defaults,
                const std::function<void(const Flags&)>& example);
