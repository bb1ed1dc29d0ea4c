#pragma once

#include <functional>

#include "core/program/replayer.h"

namespace sheaf::detail {

/// A replica's call of the module, as one op whose forward and backward pass are both replayed.
///
/// A recording of the forward pass keeps the gradient graph that its last run made, and each replay fills that graph's
/// saved tensors again. So the backward pass is one and the same function at every step, and can be recorded too.
class ReplayedCall {
 public:
  using Body = std::function<Value(const Value&)>;

  ReplayedCall(Device device, const CaptureOptions& options)
      : device_(device), options_(options), forward_(device, options) {}

  /// The backward pass adds to the parameters' gradients by itself, so it suits only a pass that wants them all.
  Value operator()(const Value& input, const Body& body);
  void forget() { forward_.forget(); }
  std::int64_t replays() const { return forward_.replays() + *backward_replays_; }

 private:
  Device device_;
  CaptureOptions options_;
  Replayer forward_;
  std::shared_ptr<std::int64_t> backward_replays_ = std::make_shared<std::int64_t>();
};

}  // namespace sheaf::detail
