#include "sheaf/nn/reshaping.h"

#include "core/base/fail.h"

namespace sheaf::detail {

Pad::Pad(int axes, const WindowSizes& amounts, PaddingOptions options)
    : amounts_(amounts.list().begin(), amounts.list().end()), options_(std::move(options)) {
  if (amounts_.size() != 1 && std::ssize(amounts_) != 2 * axes)
    fail("pad: a layer over {} axes takes one amount or {}, got {}", axes, 2 * axes, amounts.list());
  amounts_.resize(2 * static_cast<std::size_t>(axes), amounts.list()[0]);
}

}  // namespace sheaf::detail
