#pragma once

// How the back ends report to a Profiler.

#include <memory>

#include "core/backend/gpu_services.h"
#include "core/observers.h"
#include "sheaf/profiler.h"

namespace sheaf::detail {

/// One call of an op, for as long as this lives. Does nothing without a Profiler, or in a capture.
class ProfiledOp {
 public:
  ProfiledOp(const char* name, Device device);
  ~ProfiledOp();
  ProfiledOp(const ProfiledOp&) = delete;
  ProfiledOp& operator=(const ProfiledOp&) = delete;

 private:
  const char* name_;
  Device device_;
  std::shared_ptr<Profile> profile_;
  std::unique_ptr<Stamp> start_;
};

/// These count towards this thread's op, or else its next one. Call them only when `is_observed`.
void count_allocation();
void count_launch(const char* kernel, bool is_packed = false);

/// The end of this thread's work on any device so far.
std::unique_ptr<Stamp> stamp(Device device);

}  // namespace sheaf::detail
