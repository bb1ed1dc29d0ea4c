#pragma once

#include <sheaf/parallel/process_group.h>

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

struct Flags {
  bool has_robot() const { return !env.empty() && env != "Pendulum"; }

  std::vector<sheaf::Device> devices = {};
  std::uint64_t seed = 0;
  std::int64_t steps = 0;
  int threads = 1;
  /// A folder, which exists by the time the example runs.
  std::string out = {};
  /// A task's name, and perhaps the file of another robot for it. An example that has no default task takes neither.
  std::string env = {}, model = {};
  /// A world of one, unless `mpirun` started the program. Each rank then has one device and a seed of its own, and only
  /// rank 0 prints.
  sheaf::parallel::ProcessGroup group = sheaf::parallel::ProcessGroup();
};

/// An argument that only one example takes: a switch, or a text that must be given.
struct OwnFlag {
  const char* name;
  const char* help;
  std::variant<bool*, std::string*> target;
};

/// Reads the command line over `defaults`, applies the seed and the threads, and calls `example`. Returns the exit
/// code, and prints any error.
int run_example(int argc, char** argv, const std::string& title, Flags defaults,
                const std::function<void(const Flags&)>& example, const std::vector<OwnFlag>& own = {});
