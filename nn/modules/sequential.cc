#include "sheaf/nn/sequential.h"

#include "core/fail.h"
#include "core/tensor/axes.h"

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

const AnyModule& Sequential::operator[](std::int64_t position) const {
  return steps_[static_cast<std::size_t>(detail::wrap_position("Sequential", position, std::ssize(steps_), 0))];
}

void Sequential::refuse_type(std::int64_t position) const {
  fail("Sequential: step {} is {}, not the type asked for", position, (*this)[position].describe());
}

Value Sequential::call(std::span<const Value> arguments) const {
  if (steps_.empty()) return arguments.size() == 1 ? arguments[0] : Tuple({arguments.begin(), arguments.end()});
  Value result;
  for (const AnyModule& step : steps_) {
    try {
      result = step.call(arguments);
    } catch (const OutOfMemoryError&) {
      throw;
    } catch (const Error& error) {
      fail("{} (in step {} of a Sequential: {})", error.what(), &step - steps_.data(), step.describe());
    }
    const auto* tuple = result.get_if<Tuple>();
    arguments = tuple != nullptr ? std::span(tuple->begin(), tuple->size()) : std::span<const Value>(&result, 1);
  }
  return result;
}

}  // namespace nn
}  // namespace sheaf
