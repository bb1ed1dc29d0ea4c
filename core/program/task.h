#pragma once

// A job that outlives its call, so that it can be studied, rewritten and run again.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/jobs/submit.h"

namespace sheaf::detail {

/// An address, as a number.
using Place = std::uintptr_t;

inline Place place_of(const void* data) { return reinterpret_cast<Place>(data); }
inline void* pointer_to(Place place) { return reinterpret_cast<void*>(place); }  // NOLINT(performance-no-int-to-ptr)

/// The bytes from a range's first element to its last, with the gaps.
struct Extent {
  static Extent of(const Range& range);
  bool overlaps(const Extent& other) const { return begin < other.end && other.begin < end; }
  bool changes() const { return use != Use::read; }

  Place begin, end;
  Use use;
};

class Task {
 public:
#define SHEAF_ALTERNATIVE(Kind) , Kind
  using AnyJob = std::variant<std::monostate SHEAF_JOBS(SHEAF_ALTERNATIVE)>;
#undef SHEAF_ALTERNATIVE

  /// Its addresses keep no storage and no shape.
  explicit Task(const Job& job);

  /// Null if it is of another kind. Call `measure` after a change.
  template <class Kind>
  Kind* as() {
    return std::get_if<Kind>(job_.get());
  }
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(job_.get());
  }
  /// Calls `use` with the job, as its own kind.
  template <class Function>
  void visit(Function use) const {
    std::visit(
        [&]<class Kind>(Kind& job) {
          if constexpr (!std::same_as<Kind, std::monostate>) use(job);
        },
        *job_);
  }

  const std::vector<Extent>& extents() const { return extents_; }
  void measure();
  /// Replaces each of its addresses.
  void relocate(const std::function<Place(Place)>& moved);
  /// Whether it checks values or meets other ranks, and so matters even if nothing reads its results.
  bool may_refuse() const;
  /// Unseen by observers, and with no marks.
  void run() const;

  /// For a printed plan: the ops that it stands for, and why it is not part of the task before it.
  std::string label, obstacle;

 private:
  std::unique_ptr<AnyJob> job_;
  /// What the job's span points to.
  std::shared_ptr<void> items_;
  std::vector<Extent> extents_;
};

}  // namespace sheaf::detail
