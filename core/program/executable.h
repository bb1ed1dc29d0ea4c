#pragma once

#include <memory>
#include <vector>

#include "core/program/program.h"
#include "sheaf/capture.h"

namespace sheaf::detail {

/// A program, rewritten and made ready to replay: as a CUDA graph, or on the CPU as a loop over its tasks.
class Executable final : public Graph {
 public:
  Executable(Program program, const CapturePasses& passes);

  void launch() const override;
  const CapturePlan& plan() const { return plan_; }

 private:
  std::vector<Ref<Storage>> memory_;
  /// One of these two.
  std::unique_ptr<Graph> graph_;
  std::vector<Task> tasks_;
  CapturePlan plan_;
};

}  // namespace sheaf::detail
