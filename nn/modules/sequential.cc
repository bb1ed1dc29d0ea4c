#include "sheaf/nn/sequential.h"

#include "core/base/axes.h"
#include "core/base/fail.h"
#include "core/ops/fused/fused.h"
#include "nn/modules/module_scope.h"
#include "sheaf/nn/activations.h"
#include "sheaf/nn/linear.h"

namespace sheaf {

using detail::fail;

void detail::refuse_argument_count(Arguments arguments) {
  std::string types;
  for (const Value& argument : arguments) types += (types.empty() ? "" : ", ") + std::string(argument.type_name());
  fail("a module was called with {} arguments ({}), which it does not take", arguments.size(), types);
}

void detail::refuse_clone_of_reference() {
  fail("clone: a child is held by std::ref to a base class or to a type that cannot be copied; hold it by value");
}

namespace nn {
namespace {

using detail::Activation;

/// A class that derives from `M` does not count, since it may compute something else. Comparing addresses spares a
/// strcmp, and a miss across shared libraries only leaves two steps unfused.
template <class M>
bool holds_exactly(const AnyModule& step) {
  const Module* module = step.get_if();
  return module != nullptr && &typeid(*module) == &typeid(M);
}

/// What the Linear layer among two steps can apply by itself.
Activation fusable(const AnyModule& step, const AnyModule& next) {
  if (!holds_exactly<Linear>(step)) return Activation::none;
  return holds_exactly<ReLU>(next) ? Activation::relu
                                   : (holds_exactly<Tanh>(next) ? Activation::tanh : Activation::none);
}

}  // namespace

const AnyModule& Sequential::operator[](std::int64_t position) const {
  return steps_[static_cast<std::size_t>(detail::wrap_position("Sequential", position, std::ssize(steps_), 0))];
}

void Sequential::refuse_type(std::int64_t position) const {
  fail("Sequential: step {} is {}, not the type asked for", position, (*this)[position].describe());
}

Value Sequential::call(std::span<const Value> arguments) const {
  if (steps_.empty()) return arguments.size() == 1 ? arguments[0] : Tuple({arguments.begin(), arguments.end()});
  const detail::ModuleScope whole(*this);
  Value result;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const AnyModule& step = steps_[i];
    const detail::ModuleScope scope(step);
    const Tensor* lone = arguments.size() == 1 ? arguments[0].get_if<Tensor>() : nullptr;
    const Activation activation =
        lone != nullptr && i + 1 < steps_.size() ? fusable(step, steps_[i + 1]) : Activation::none;
    const auto run = [&] {
      if (activation == Activation::none) {
        result = step.call(arguments);
      } else {
        const auto& layer = static_cast<const Linear&>(*step.get_if());
        result = detail::activated_linear(*lone, layer.weight, layer.bias, activation);
        ++i;
      }
    };
    detail::with_context(run, [&](const char* cause) {
      return fmt::format("{} (in step {} of a Sequential: {})", cause, i, step.describe());
    });
    const auto* tuple = result.get_if<Tuple>();
    arguments = tuple != nullptr ? std::span(tuple->begin(), tuple->size()) : std::span<const Value>(&result, 1);
  }
  return result;
}

}  // namespace nn
}  // namespace sheaf
