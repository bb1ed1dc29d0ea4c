#pragma once

#include <memory>

#include "sheaf/nn/module.h"

namespace sheaf::nn {

/// While it lives, the first op on this thread that makes a NaN or an infinity throws, forward or backward. The error
/// gives the op, its shapes and its module. An op that computes with a NaN from outside throws too.
///
///     const nn::NanCheck check(model);
///     loss_of(model, batch).backward();
///
/// It waits for every op, so use it only to find a fault. DataParallel's replicas are checked as well, and a
/// CapturedStep calls its function in place of a replay.
class [[nodiscard]] NanCheck {
 public:
  /// Paths start from the outermost container that is called, such as a Sequential.
  NanCheck();
  /// Paths start from `root`, which must outlive the check. A struct of your own needs this to get its members' names.
  explicit NanCheck(const Module& root);
  explicit NanCheck(const Module&&) = delete;
  ~NanCheck();
  NanCheck(const NanCheck&) = delete;
  NanCheck& operator=(const NanCheck&) = delete;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace sheaf::nn
