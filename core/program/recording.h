#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/program/recorder.h"
#include "core/program/trace.h"
#include "sheaf/capture.h"

namespace sheaf::detail {

/// A captured function, for inputs of one form and one state of the host. Its first run is a plain one, in which
/// optimizers, generators and libraries set themselves up. Its second is recorded, and the rest are replays.
class StepRecording {
 public:
  using Function = std::function<void(TensorDict&)>;

  /// For inputs like `td`. It puts any other processes that the function meets in `peers`, which must outlive it.
  StepRecording(Device device, const TensorDict& td, const CaptureOptions& options, std::shared_ptr<Peers>& peers);

  bool is_stale() const { return trace_.is_stale(); }
  bool serves(const TensorDict& td) const;
  /// Throws if working on copies of `td`'s tensors would hide a write.
  void check_aliases(const TensorDict& td) const;

  /// Takes one step. Returns the flaw that rules out another, if there is one.
  std::string run(const Function& function, TensorDict& td);
  bool is_recorded() const { return runs_ > 1; }
  bool will_replay() const { return is_recorded() && !options_.verify; }
  const TensorDict& form() const { return form_; }
  const CapturePlan& plan() const { return plan_; }
  /// The memory that a step uses and that outlives it.
  std::span<const Range> ranges() const { return trace_.ranges(); }

  /// Its name among ranks: how often they had met by the end of its first run.
  std::uint64_t number = 0;
  /// What the function's last run left behind for its caller, and which each replay fills again.
  std::shared_ptr<void> leftovers;
  /// While this lives, someone still needs the values that the last step left there, and the recording serves no call.
  std::weak_ptr<void> claim;

 private:
  using Tensors = PoolVector<Tensor>;

  std::string call(const Function& function, Recorder& recorder);
  std::string call_in_capture(const Function& function, Recorder& recorder);
  void launch(std::span<const Range> marked) const;
  void prepare_replays(const Recorder& recorder);
  void deliver(const Tensors& given, TensorDict& td) const;

  Device device_;
  CaptureOptions options_;
  std::shared_ptr<Peers>& peers_;
  bool is_grad_enabled_;
  DType autocast_;
  /// How often the function has run, and the jobs of the last time.
  int runs_ = 0;
  Program program_;
  /// Destroyed last, so that the tensors below go back to its pool first.
  std::unique_ptr<Graph> graph_;
  CapturePlan plan_;
  /// Where each call's tensors are copied to, as a tree and in the order of a walk.
  TensorDict form_;
  Tensors inputs_;
  std::vector<bool> is_input_written_;
  /// As the function left it.
  TensorDict outputs_;
  /// For each tensor of `outputs_`, the input that it is, or the number of inputs.
  std::vector<std::size_t> origins_;
  Trace trace_;
};

}  // namespace sheaf::detail
