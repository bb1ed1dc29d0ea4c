#include <algorithm>

#include "core/autograd/node.h"
#include "core/base/fail.h"
#include "core/base/suggest.h"
#include "sheaf/autograd.h"
#include "sheaf/ops/creation.h"

namespace sheaf {

using namespace detail;

namespace {

struct UserRule {
  struct Output {
    Shape shape;
    TensorOptions options;
  };

  const char* name;
  decltype(Function::backward) backward;
  std::size_t inputs;
  std::vector<Saved> saved = {};
  std::vector<Output> outputs = {};

  void operator()(Backward& pass) const {
    Function::Tensors grads, tensors;
    // The rule may write to what it is given, and later to what it returns, while other nodes wait with the same
    // memory.
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& grad = pass.grads()[i];
      grads.push_back(grad.defined() ? exclusive(grad) : zeros(outputs[i].shape, outputs[i].options));
    }
    for (const Saved& tensor : saved) tensors.push_back(pass.unpack(tensor));
    const Function::Tensors results = backward(grads, tensors);
    if (results.size() != inputs) fail("backward: {} gave {} gradients for {} inputs", name, results.size(), inputs);
    for (std::size_t i = 0; i < inputs; ++i) {
      const Tensor& result = results[i];
      if (!result.defined() || !pass.needs(static_cast<int>(i))) continue;
      pass.give(static_cast<int>(i), exclusive(result));
    }
  }
};

}  // namespace

Function::Tensors Function::operator()(const Tensors& inputs) const {
  if (!forward || !backward) fail(R"(Function: "{}" needs both a forward and a backward)", name);
  Tensors saved, outputs;
  {
    const NoGrad no_grad;
    outputs = forward(inputs, saved);
  }
  if (std::none_of(inputs.begin(), inputs.end(), [](const Tensor& x) { return wants_grad(x); })) return outputs;

  UserRule rule{interned(name), backward, inputs.size()};
  for (const Tensor& tensor : saved) rule.saved.emplace_back(tensor);
  saved.clear();
  for (Tensor& output : outputs) {
    // An output may be an input, or some other tensor that has a history of its own.
    const TensorImpl& result = impl(output);
    output = alias(result, result.shape, result.strides);
    rule.outputs.push_back({output.shape(), output.options()});
  }
  const char* op = rule.name;
  Recording recording(op, inputs.size(), std::move(rule));
  for (const Tensor& input : inputs) recording.input(input);
  for (const Tensor& output : outputs) recording.output(output);
  return outputs;
}

}  // namespace sheaf
