#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/jobs/backend.h"
#include "core/program/trace.h"
#include "sheaf/tensordict.h"

namespace sheaf::detail {

/// A captured function, for inputs of one form and one state of the host. Its first run is a plain one, in which
/// optimizers, generators and libraries set themselves up. Its second is recorded, and the rest are replays.
class StepRecording {
 public:
  using Function = std::function<void(TensorDict&)>;

  /// For inputs like `td`.
  StepRecording(Device device, const TensorDict& td);

  bool is_stale() const { return trace_.is_stale(); }
  bool serves(const TensorDict& td) const;
  /// Throws if working on copies of `td`'s tensors would hide a write.
  void check_aliases(const TensorDict& td) const;

  /// Takes one step. Returns the flaw that rules out another, if there is one.
  std::string run(const Function& function, TensorDict& td);
  bool has_graph() const { return graph_ != nullptr; }

 private:
  std::string call(const Function& function);
  std::string record(const Function& function);
  void deliver(const std::vector<Tensor>& given, TensorDict& td) const;

  Device device_;
  bool is_grad_enabled_, is_warm_ = false;
  /// Destroyed last, so that the tensors below go back to its pool first.
  std::unique_ptr<Graph> graph_;
  /// Where each call's tensors are copied to, as a tree and in the order of a walk.
  TensorDict form_;
  std::vector<Tensor> inputs_;
  /// As the function left it.
  TensorDict outputs_;
  /// For each tensor of `outputs_`, the input that it is, or the number of inputs.
  std::vector<std::size_t> origins_;
  Trace trace_;
};

}  // namespace sheaf::detail
