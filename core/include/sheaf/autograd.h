#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "sheaf/tensor.h"

namespace sheaf {

/// Whether ops on this thread record their gradient history.
bool is_grad_enabled();

/// Turns recording on or off on this thread for a scope.
class [[nodiscard]] GradMode {
 public:
  explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

/// Turns recording off on this thread for a scope: `const NoGrad no_grad;`.
class [[nodiscard]] NoGrad : GradMode {
 public:
  NoGrad() : GradMode(false) {}
};

/// The same memory with no gradient history.
Tensor detach(const Tensor& x);

/// One backward pass from several tensors. `gradients` has one entry for each, or none if all are single elements.
void backward(const std::vector<Tensor>& tensors, const std::vector<Tensor>& gradients = {},
              BackwardOptions options = {});

struct GradOptions {
  /// One for each output, unless all are single elements.
  std::vector<Tensor> grad_outputs = {};
  bool retain_graph = false;
  /// An input that the outputs do not depend on gets an undefined tensor, not an error.
  bool allow_unused = false;
  /// Records the pass, so that the results can be differentiated in turn. The graph is then retained too.
  bool create_graph = false;
};

/// The gradients of `outputs` with respect to `inputs`, which need not be leaves. No tensor's `grad()` changes, and
/// only the ops between the two run. The results have no history unless you ask for `create_graph`.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

/// Keeps a hook registered. The hook goes when the last copy of its handle does.
using HookHandle = std::shared_ptr<const void>;

/// Calls `hook(leaf)` once in each backward pass that reaches `leaf`, as soon as its gradient is complete.
[[nodiscard]] HookHandle on_grad_ready(const Tensor& leaf, std::function<void(const Tensor&)> hook);

/// An op with a gradient rule of your own.
struct Function {
  using Tensors = std::vector<Tensor>;

  /// Appears in error messages.
  std::string name;
  /// Returns the outputs, and appends to `saved` what `backward` needs. Runs without recording.
  std::function<Tensors(const Tensors& inputs, Tensors& saved)> forward;
  /// Returns one gradient per input, undefined for none. An output that the loss does not use gets zeros.
  std::function<Tensors(const Tensors& output_grads, const Tensors& saved)> backward;
  /// Lets `create_graph` pass through. `backward` is then recorded, and the inputs and outputs that were saved get
  /// their history back. Any other saved tensor counts as a constant.
  bool is_differentiable = false;

  Tensors operator()(const Tensors& inputs) const;

  /// For a `forward` or a `backward` to ask, so that it can skip work: whether that input needs a gradient.
  static bool needs_input_grad(std::size_t input);
};

}  // namespace sheaf
