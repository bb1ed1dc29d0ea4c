#include <algorithm>

#include "core/autograd/node.h"
#include "core/base/fail.h"
#include "core/base/suggest.h"
#include "sheaf/autograd.h"
#include "sheaf/ops/creation.h"

namespace sheaf {

using namespace detail;

namespace {

/// For the Function whose `forward` or `backward` is at work on this thread.
constinit thread_local const std::vector<bool>* needed_gradients = nullptr;

struct UserRule {
  struct Output {
    Shape shape;
    TensorOptions options;
  };

  const char* name;
  decltype(Function::backward) backward;
  std::size_t inputs;
  std::vector<Saved> saved = {};
  /// Which input or output each saved tensor is, with the inputs counted first. Past both for any other.
  std::vector<std::size_t> origins = {};
  std::vector<Output> outputs = {};

  Tensor restored(const Backward& pass, std::size_t i) const {
    const Tensor& values = pass.unpack(saved[i]);
    if (origins[i] < inputs) return pass.as_input(static_cast<int>(origins[i]), values);
    const std::size_t output = origins[i] - inputs;
    const bool has_history = output < outputs.size() && values.defined() && is_floating_point(values.dtype());
    return has_history ? pass.as_output(static_cast<int>(output), values) : values;
  }

  void operator()(Backward& pass) const {
    Function::Tensors grads, tensors;
    // The rule may write to what it is given, and later to what it returns, while other nodes wait with the same
    // memory.
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& grad = pass.grads()[i];
      grads.push_back(grad.defined() ? exclusive(grad) : zeros(outputs[i].shape, outputs[i].options));
    }
    for (std::size_t i = 0; i < saved.size(); ++i) tensors.push_back(restored(pass, i));
    std::vector<bool> needed(inputs);
    for (std::size_t i = 0; i < inputs; ++i) needed[i] = pass.needs(static_cast<int>(i));
    const Override asked(needed_gradients, &needed);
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

bool Function::needs_input_grad(std::size_t input) {
  if (needed_gradients == nullptr) fail("needs_input_grad: call it inside a Function's forward or backward");
  if (input >= needed_gradients->size())
    fail("needs_input_grad: there is no input {}; there are {}", input, needed_gradients->size());
  return (*needed_gradients)[input];
}

Function::Tensors Function::operator()(const Tensors& inputs) const {
  if (!forward || !backward) fail(R"(Function: "{}" needs both a forward and a backward)", name);
  Tensors saved, outputs;
  std::vector<bool> needed(inputs.size());
  std::transform(inputs.begin(), inputs.end(), needed.begin(), [](const Tensor& x) { return wants_grad(x); });
  {
    const NoGrad no_grad;
    const Override asked(needed_gradients, &needed);
    outputs = forward(inputs, saved);
  }
  if (std::find(needed.begin(), needed.end(), true) == needed.end()) return outputs;

  UserRule rule{interned(name), backward, inputs.size()};
  for (const Tensor& tensor : saved) {
    const auto place_in = [&](const Tensors& all) {
      return static_cast<std::size_t>(std::ranges::find_if(all, [&](const Tensor& x) { return x.is_same(tensor); }) -
                                      all.begin());
    };
    rule.saved.emplace_back(tensor);
    rule.origins.push_back(place_in(inputs) < inputs.size() ? place_in(inputs) : inputs.size() + place_in(outputs));
  }
  saved.clear();
  for (Tensor& output : outputs) {
    // An output may be an input, or some other tensor that has a history of its own.
    const TensorImpl& result = impl(output);
    output = alias(result, result.shape, result.strides);
    rule.outputs.push_back({output.shape(), output.options()});
  }
  const char* op = rule.name;
  Recording recording = is_differentiable ? Recording(op, inputs.size(), Differentiable{std::move(rule)})
                                          : Recording(op, inputs.size(), std::move(rule));
  for (const Tensor& input : inputs) recording.input(input);
  for (const Tensor& output : outputs) recording.output(output);
  return outputs;
}

}  // namespace sheaf
