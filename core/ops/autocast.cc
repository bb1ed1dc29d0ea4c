#include "core/ops/autocast.h"

#include "core/base/fail.h"

namespace sheaf {

Tensor detail::lowered(const Tensor& x) {
  const bool is_eligible = is_autocasting() && x.defined() && is_floating_point(x.dtype()) && x.dtype() != DType::f64;
  return is_eligible ? x.to(thread_context.autocast) : x;
}

Autocast::Autocast(DType dtype) : previous_(detail::thread_context.autocast) {
  if (!is_floating_point(dtype) || dtype == DType::f64)
    detail::fail("Autocast: the type must be bf16 or f16, or f32 to turn it off, got {}", dtype);
  detail::thread_context.autocast = dtype;
}

Autocast::~Autocast() { detail::thread_context.autocast = previous_; }

bool is_autocast_enabled() { return detail::is_autocasting(); }

}  // namespace sheaf
