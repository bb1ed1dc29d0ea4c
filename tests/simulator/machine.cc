#include "tests/simulator/machine.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

namespace sheaf::simulator {
namespace {

struct Injection {
  int after, times;
};

Injection injections[static_cast<int>(Failure::nccl_hang) + 1];

std::string_view setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

Machine from_environment() {
  const std::string_view count = setting("SHEAF_SIMULATED_GPUS", "4"),
                         order = setting("SHEAF_SIMULATOR_SCHEDULE", "late");
  require(count.size() == 1 && count[0] >= '0' && count[0] <= '0' + max_devices, "SHEAF_SIMULATED_GPUS is 0 to 8");
  require(order == "late" || order == "early", "SHEAF_SIMULATOR_SCHEDULE is late or early");
  return {count[0] - '0', order == "late" ? Schedule::late : Schedule::early, {}, {}};
}

}  // namespace

Machine& machine() {
  static Machine instance = from_environment();
  return instance;
}

std::unique_lock<std::recursive_mutex> lock_machine() {
  static auto& mutex = *new std::recursive_mutex;
  return std::unique_lock(mutex);
}

bool should_fail(Failure failure) {
  Injection& injection = injections[static_cast<int>(failure)];
  if (injection.times == 0 || injection.after-- > 0) return false;
  --injection.times;
  return true;
}

void violation(std::string_view rule) {
  std::fprintf(stderr, "simulated GPU: %.*s\n", static_cast<int>(rule.size()), rule.data());
  std::abort();
}

Schedule set_schedule(Schedule schedule) {
  const auto lock = lock_machine();
  return std::exchange(machine().schedule, schedule);
}

void inject(Failure failure, int after, int times) {
  const auto lock = lock_machine();
  injections[static_cast<int>(failure)] = {after, times};
}

int set_nccl_version(int version) {
  const auto lock = lock_machine();
  return std::exchange(machine().nccl_version, version);
}

Counters counters() {
  const auto lock = lock_machine();
  return machine().counters;
}

}  // namespace sheaf::simulator
