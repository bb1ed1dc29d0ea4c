#pragma once

#include <fmt/format.h>

#include <concepts>
#include <utility>

#include "sheaf/device.h"
#include "sheaf/dtype.h"
#include "sheaf/error.h"
#include "sheaf/shape.h"

namespace sheaf::detail {

/// Throws an Error. A message reads "op: the rule, the actual values; the remedy".
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Args&...> format, const Args&... arguments) {
  throw Error(fmt::format(format, arguments...));
}

/// Runs `call`, and gives any Error the message `reword(its own)`. An OutOfMemoryError passes as it is, so that the
/// program can still catch it and go on.
template <class Call, class Reword>
decltype(auto) with_context(const Call& call, const Reword& reword) {
  try {
    return call();
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& error) {
    fail("{}", reword(error.what()));
  }
}

/// Lets fmt print a type through its `to_string`.
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  static auto format(const auto& value, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace sheaf::detail

template <>
struct fmt::formatter<sheaf::Shape> : sheaf::detail::ToStringFormatter {};
template <>
struct fmt::formatter<sheaf::DType> : sheaf::detail::ToStringFormatter {};
template <>
struct fmt::formatter<sheaf::Device> : sheaf::detail::ToStringFormatter {};
