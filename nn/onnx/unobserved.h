#pragma once

#include "core/base/context.h"

namespace sheaf::detail {

/// For work on a graph's constants, which no capture, export, Autocast or gradient is to see.
class Unobserved : Immovable {
  Override<bool> no_grad_{thread_context.grad_enabled, false};
  Override<DType> exact_{thread_context.autocast, DType::f32};
  Override<Observer*> unseen_{thread_context.observer, nullptr};
  Override<Tap*> untapped_{thread_context.tap, nullptr};
};

}  // namespace sheaf::detail
