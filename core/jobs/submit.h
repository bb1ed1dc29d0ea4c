#pragma once

// The one door to the back ends.

#include <vector>

#include "core/base/context.h"
#include "core/jobs/backend.h"

namespace sheaf::detail {

/// A job of any kind, as an observer sees it.
class Job {
 public:
  /// Without absent operands, and without axes along which nothing moves.
  virtual std::vector<Range> ranges() const = 0;
  /// Shows the job to `observer` or, if that is null, runs it.
  virtual void pass_to(Observer* observer) const = 0;
  /// Null if it is of another kind.
  template <class Kind>
  const Kind* as() const;

  const char* name;
  Device device;

 protected:
  Job(const char* job_name, Device where) : name(job_name), device(where) {}
  ~Job() = default;
};

/// What a job's `list` calls, to make Ranges.
struct RangeList {
  void operator()(Use use, const Address& first, DType dtype, std::span<const std::int64_t> sizes,
                  const std::int64_t* strides);
  void operator()(Use use, const Address& first, DType dtype, std::int64_t count);

  std::vector<Range> ranges;
};

Device device_of(const auto& job) {
  if constexpr (requires { job.loop; })
    return job.loop.device;
  else
    return job.device;
}

/// For the jobs within a Replay, which has been shown to the observers and marks their writes.
void run_unmarked(const auto& job) { device_of(job).is_cpu() ? cpu::run(job) : cu::run(job); }

/// Marks after it runs, so that a job which is refused changes nothing. The compiler drops all else that `list` does.
void run_and_mark(const auto& job) {
  run_unmarked(job);
  const auto mark = [](Use use, const Address& first, const auto&... /*elements*/) {
    if (use != Use::read) first.storage->mark_changed();
  };
  job.list(mark);
}

template <class Kind>
struct JobOf final : Job {
  explicit JobOf(const Kind& given) : Job(given.name(), device_of(given)), job(given) {}

  std::vector<Range> ranges() const override {
    RangeList list;
    job.list(list);
    return std::move(list.ranges);
  }
  void pass_to(Observer* observer) const override { observer != nullptr ? observer->on_job(*this) : run_and_mark(job); }

  const Kind& job;
};

template <class Kind>
const Kind* Job::as() const {
  const auto* known = dynamic_cast<const JobOf<Kind>*>(this);
  return known != nullptr ? &known->job : nullptr;
}

/// Shows a job to the observers, if there are any, runs it, and marks what it wrote.
template <class Kind>
void submit(const Kind& job) {
  if (Observer* observer = first_observer()) [[unlikely]]
    return observer->on_job(JobOf<Kind>(job));
  run_and_mark(job);
}

}  // namespace sheaf::detail
