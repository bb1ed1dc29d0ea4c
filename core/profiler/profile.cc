#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <ostream>
#include <set>

#include "core/base/fail.h"
#include "core/jobs/submit.h"
#include "sheaf/profiler.h"

namespace sheaf {
namespace detail {
namespace {

/// What a thread has counted since its last op ended.
struct Tally {
  std::uint64_t profile = 0;
  std::int64_t launches = 0, allocations = 0;
  std::set<std::string> kernels = {};
};

constinit std::mutex active_mutex;
constinit std::weak_ptr<Profile> active;
/// Odd while there is a Profiler, and different for each.
constinit std::atomic<std::uint64_t> serial = 0;

bool is_profiling() { return serial % 2 == 1 && !is_capturing(); }

Tally& tally() {
  static thread_local Tally own;
  if (own.profile != serial) own = {serial};
  return own;
}

}  // namespace

class Profile {
 public:
  void add(const char* op, Device device, Tally counts, std::unique_ptr<Stamp> start, std::unique_ptr<Stamp> end) {
    const std::lock_guard lock(mutex_);
    Account& account = accounts_[{op, device.is_cuda(), device.index()}];
    if (account.row.calls++ == 0) account.row = {op, device, {}, 1};
    account.row.launches += counts.launches;
    account.row.allocations += counts.allocations;
    account.kernels.merge(counts.kernels);
    spans_.push_back({&account.row, std::move(start), std::move(end)});
    // A GPU is rarely this far behind, so settling the oldest span rarely waits.
    settle(4096);
  }

  std::vector<Profiler::Row> rows() {
    const std::lock_guard lock(mutex_);
    settle(0);
    std::vector<Profiler::Row> rows;
    for (const auto& [key, account] : accounts_) {
      std::string& kernels = rows.emplace_back(account.row).kernels;
      for (const std::string& kernel : account.kernels) kernels += (kernels.empty() ? "" : ", ") + kernel;
    }
    std::ranges::stable_sort(rows, std::greater(), &Profiler::Row::seconds);
    return rows;
  }

 private:
  struct Account {
    Profiler::Row row;
    std::set<std::string> kernels;
  };

  struct Span {
    Profiler::Row* row;
    std::unique_ptr<Stamp> start, end;
  };

  void settle(std::size_t left) {
    for (; spans_.size() > left; spans_.pop_front())
      spans_.front().row->seconds += spans_.front().end->seconds_since(*spans_.front().start);
  }

  std::mutex mutex_;
  std::map<std::tuple<std::string, bool, int>, Account> accounts_;
  std::deque<Span> spans_;
};

namespace {

/// Reports every thread's jobs to the active Profile. In a capture, nothing runs and nothing counts.
class ProfileObserver final : public Observer {
 public:
  void on_job(const Job& job) override {
    const bool is_hosts_look = job.as<Lend>() != nullptr || (job.as<Bounds>() != nullptr && job.device.is_cpu());
    if (is_hosts_look || !is_profiling()) return job.pass_to(next());
    std::unique_lock lock(active_mutex);
    const std::shared_ptr<Profile> profile = active.lock();
    lock.unlock();
    std::unique_ptr<Stamp> start = stamp(job.device);
    {
      const NvtxRange range(job.name);
      job.pass_to(next());
    }
    std::unique_ptr<Stamp> end = stamp(job.device);
    if (profile) profile->add(job.name, job.device, std::exchange(tally(), {}), std::move(start), std::move(end));
  }

  // These count towards the thread's job, or else its next one.
  void on_allocation() override {
    if (is_profiling()) ++tally().allocations;
  }
  void on_launch(const char* kernel, bool is_packed) override {
    if (!is_profiling()) return;
    ++tally().launches;
    tally().kernels.insert(std::string(kernel) + (is_packed ? " (128-bit)" : ""));
  }
};

constinit ProfileObserver profile_observer;

}  // namespace
}  // namespace detail

using namespace detail;

Profiler::Profiler() : profile_(std::make_shared<Profile>()) {
  const std::lock_guard lock(active_mutex);
  if (serial % 2 == 1) fail("Profiler: another one is alive, and sees all threads already; end that one first");
  active = profile_;
  ++serial;
  process_observer = &profile_observer;
}

Profiler::~Profiler() {
  const std::lock_guard lock(active_mutex);
  process_observer = nullptr;
  ++serial;
  active.reset();
}

std::vector<Profiler::Row> Profiler::rows() const {
  if (is_capturing()) fail("Profiler: reading it waits for the device, which a capture cannot; do it outside");
  return profile_->rows();
}

std::string to_string(const Profiler& profiler) {
  const std::vector<Profiler::Row> rows = profiler.rows();
  Profiler::Row total = {"total", {}, {}};
  std::size_t width = total.op.size();
  for (const Profiler::Row& row : rows) {
    width = std::max(width, row.op.size());
    total.calls += row.calls;
    total.launches += row.launches;
    total.allocations += row.allocations;
    total.seconds += row.seconds;
  }
  std::string text =
      fmt::format("{:<{}}  device     calls  launches  allocations    total ms   us a call  kernels\n", "op", width);
  const auto print = [&](const Profiler::Row& row, const std::string& device) {
    text += fmt::format("{:<{}}  {:<7} {:>8} {:>9} {:>12} {:>11.3f} {:>11.2f}{}{}\n", row.op, width, device, row.calls,
                        row.launches, row.allocations, row.seconds * 1e3,
                        row.seconds * 1e6 / static_cast<double>(std::max<std::int64_t>(row.calls, 1)),
                        row.kernels.empty() ? "" : "  ", row.kernels);
  };
  for (const Profiler::Row& row : rows) print(row, to_string(row.device));
  print(total, "");
  return text;
}

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) { return out << to_string(profiler); }

}  // namespace sheaf
