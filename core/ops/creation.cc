#include "sheaf/ops/creation.h"

#include <cmath>
#include <cstring>

#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/ops/tap.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// Brings a newly made tensor to the form that `options` asks for.
Tensor finish(const Tensor& values, DType fallback, const TensorOptions& options) {
  return to(values, options.device.value_or(Device()), options.dtype.value_or(fallback))
      .requires_grad_(options.requires_grad);
}

TensorOptions like(const Tensor& x, const TensorOptions& options) {
  return {options.dtype.value_or(x.dtype()), options.device.value_or(x.device()), options.requires_grad};
}

/// 0 to `count` - 1, made on the device itself.
Tensor iota(std::int64_t count, Device device) {
  if (is_tapped()) return tapped({basic::Count{}, {}}, [&] { return iota(count, device); });
  Tensor result = allocate({count}, DType::i64, device);
  if (count > 0) submit(Iota{device, address_of(result), count});
  return result;
}

}  // namespace

Tensor detail::copy_from_host(const void* values, DType dtype, const Shape& shape, const TensorOptions& options) {
  const Device device = options.device.value_or(Device());
  const Tensor host = allocate(shape, dtype, device.is_cpu() ? device : Device());
  if (host.numel() > 0) std::memcpy(lend(impl(host), Use::write), values, static_cast<std::size_t>(impl(host).bytes()));
  return finish(host, dtype, options);
}

void detail::refuse_ragged(std::size_t row, std::size_t length, std::size_t expected) {
  fail("tensor: row {} has {} elements but row 0 has {}", row, length, expected);
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
  Tensor result = allocate(shape, options.dtype.value_or(DType::f32), options.device.value_or(Device()));
  if (options.requires_grad) result.requires_grad_();
  return result;
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  const DType fallback = value.dtype() == DType::f64 ? DType::f32 : value.dtype();
  Tensor result = empty(shape, {options.dtype.value_or(fallback), options.device, options.requires_grad});
  require_fits("full", value, result.dtype());
  fill_elements(impl(result), value);
  return result;
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0.0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1.0, options); }

Tensor empty_like(const Tensor& x, const TensorOptions& options) { return empty(x.shape(), like(x, options)); }
Tensor zeros_like(const Tensor& x, const TensorOptions& options) { return zeros(x.shape(), like(x, options)); }
Tensor ones_like(const Tensor& x, const TensorOptions& options) { return ones(x.shape(), like(x, options)); }

Tensor full_like(const Tensor& x, Scalar value, const TensorOptions& options) {
  return full(x.shape(), value, like(x, options));
}

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor arange(Scalar start, Scalar end, const TensorOptions& options) { return arange(start, end, 1, options); }

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const bool is_real = start.dtype() == DType::f64 || end.dtype() == DType::f64 || step.dtype() == DType::f64;
  // A long double holds any int64_t exactly.
  const auto span = is_real ? (end.as<double>() - start.as<double>()) / step.as<double>()
                            : (end.as<long double>() - start.as<long double>()) / step.as<long double>();
  if (!(span >= 0 && span < 0x1p56)) {
    fail("arange: steps of {} do not lead from {} to {}", step.as<double>(), start.as<double>(), end.as<double>());
  }
  Tensor values = iota(static_cast<std::int64_t>(std::ceil(span)), options.device.value_or(Device()));
  if (is_real) values = to(values, DType::f64);
  if (start.as<double>() != 0 || step.as<double>() != 1) values = map(MapOp::mul_add, {values, step, start});
  return finish(values, is_real ? DType::f32 : DType::i64, options);
}

Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options) {
  if (steps < 0) fail("linspace: steps cannot be negative, got {}", steps);
  const Tensor counts = to(iota(steps, options.device.value_or(Device())), DType::f64);
  return finish(lerp(start, end, counts / std::max<std::int64_t>(steps - 1, 1)), DType::f32, options);
}

Tensor eye(std::int64_t n, const TensorOptions& options) {
  Tensor result = zeros({n, n}, options);
  fill_elements(impl(alias(impl(result), {n}, {n + 1})), 1);
  return result;
}

}  // namespace sheaf
