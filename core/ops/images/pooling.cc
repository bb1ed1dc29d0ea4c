#include "core/autograd/node.h"
#include "core/base/fail.h"
#include "core/jobs/submit.h"
#include "core/ops/images/windows.h"
#include "core/ops/map.h"
#include "core/ops/tap.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

/// Runs a job on `x`, which is its image or, for the adjoint, its pooled gradient. Records nothing.
Tensor run_pool(Pooling job, const Tensor& x, const Tensor& positions) {
  const auto length = [&](const Windows& axis) { return job.is_adjoint ? axis.size.value : axis.count.value; };
  // A running sum in f32 along such a window would lose its later terms.
  const auto is_long = [](const Windows& axis) {
    return (axis.kernel > 0 ? axis.kernel : axis.size.value / axis.count.value) > 512;
  };
  const bool needs_f64 = !job.is_max && (is_long(job.rows) || is_long(job.columns));
  const Tensor given =
      contiguous(to(detach(x), needs_f64 ? DType::f64 : (x.device().is_cpu() ? compute_type(x.dtype()) : x.dtype())));
  const Tensor result = empty({x.size(0), x.size(1), length(job.rows), length(job.columns)}, given.options());
  job.dtype = given.dtype();
  job.image = address_of(job.is_adjoint ? result : given);
  job.pooled = address_of(job.is_adjoint ? given : result);
  job.positions = address_of(positions);
  if (job.planes > 0) submit(job);
  return to(result, x.dtype());
}

Tensor pool(const char* op, const Pooling& form, const Tensor& images) {
  if (is_tapped()) return tapped({form, {images}}, [&] { return pool(op, form, images); });
  const bool is_recorded = wants_grad(images);
  const Shape shape = {images.size(0), images.size(1), form.rows.count.value, form.columns.count.value};
  const Tensor positions = is_recorded && form.is_max ? allocate(shape, DType::i32, form.device) : Tensor();
  Tensor result = run_pool(form, images, positions);
  if (!is_recorded) return result;
  record(op, result, {images}, Differentiable{[op, form, positions = Saved(positions)](Backward& pass) {
           Pooling adjoint = form;
           adjoint.is_adjoint = true;
           pass.give_adjoint(0, run_pool(adjoint, pass.grad(), pass.unpack(positions)),
                             [=](Backward& later, const Tensor& x) {
                               const Tensor& winners = later.unpack(positions);
                               return form.is_max ? view(gather(flatten(x, 2), 2, flatten(winners, 2)), winners.shape())
                                                  : pool(op, form, x);
                             });
         }});
  return result;
}

Tensor sliding_pool(const ImageCall& call, const Tensor& x, const WindowSizes& kernel_size,
                    const MaxPoolOptions& options, Pooling form) {
  const Tensor images = call.as_images(x);
  const Pair kernel = call.pair_of("kernel_size", kernel_size, 1),
             stride = options.stride.list().empty() ? kernel : call.pair_of("stride", options.stride, 1),
             padding = call.pair_of("padding", options.padding, 0),
             dilation = call.pair_of("dilation", options.dilation, 1);
  const auto along = [&](int axis) {
    const std::int64_t size = images.size(2 + axis);
    if (padding[axis] > kernel[axis] / 2)
      fail("{}: the padding {} must be at most half the kernel {}", call.op, options.padding.list(),
           kernel_size.list());
    Windows windows = call.slide(x, size, kernel[axis], stride[axis], padding[axis], dilation[axis],
                                 options.ceil_mode ? stride[axis] - 1 : 0);
    // No window starts in the padding at the end.
    if ((windows.count.value - 1) * stride[axis] >= size + padding[axis])
      windows.count = Divisor(windows.count.value - 1);
    for (std::int64_t i = 0; dilation[axis] > size && i < windows.count.value; ++i) {
      if (windows.span(i).first >= windows.span(i).end)
        fail("{}: with a dilation of {}, a window holds only padding of an input of shape {}", call.op,
             options.dilation.list(), x.shape());
    }
    return windows;
  };
  form.device = x.device(), form.planes = images.size(0) * images.size(1), form.rows = along(0),
  form.columns = along(1);
  return call.like_input(pool(call.op, form, images), x);
}

Tensor max_pool(const ImageCall& call, const Tensor& x, const WindowSizes& kernel_size, const MaxPoolOptions& options) {
  return sliding_pool(call, x, kernel_size, options, {{}, {}, true, 0, {}, {}});
}

Tensor avg_pool(const ImageCall& call, const Tensor& x, const WindowSizes& kernel_size, const AvgPoolOptions& options) {
  if (options.divisor_override == 0) fail("{}: divisor_override cannot be 0", call.op);
  return sliding_pool(call, x, kernel_size, {options.stride, options.padding, 1, options.ceil_mode},
                      {{}, {}, false, 0, {}, {}, options.count_include_pad, options.divisor_override.value_or(0)});
}

Tensor adaptive_pool(const ImageCall& call, const Tensor& x, const WindowSizes& output_size, bool is_max) {
  const Tensor images = call.as_images(x);
  const Pair count = call.pair_of("output_size", output_size, 1);
  if (!is_max && count == Pair{1, 1}) return call.like_input(mean(images, {2, 3}, {.keepdim = true}), x);
  const auto along = [&](int axis) {
    return Windows{Divisor(images.size(2 + axis)), Divisor(count[axis]), {}, 0, 0, 1};
  };
  const Pooling form = {x.device(), {}, is_max, images.size(0) * images.size(1), along(0), along(1)};
  return call.like_input(pool(call.op, form, images), x);
}

}  // namespace

Tensor max_pool1d(const Tensor& x, const WindowSizes& kernel_size, const MaxPoolOptions& options) {
  return max_pool({"max_pool1d", 1}, x, kernel_size, options);
}

Tensor max_pool2d(const Tensor& x, const WindowSizes& kernel_size, const MaxPoolOptions& options) {
  return max_pool({"max_pool2d", 2}, x, kernel_size, options);
}

Tensor avg_pool1d(const Tensor& x, const WindowSizes& kernel_size, const AvgPoolOptions& options) {
  return avg_pool({"avg_pool1d", 1}, x, kernel_size, options);
}

Tensor avg_pool2d(const Tensor& x, const WindowSizes& kernel_size, const AvgPoolOptions& options) {
  return avg_pool({"avg_pool2d", 2}, x, kernel_size, options);
}

Tensor adaptive_max_pool1d(const Tensor& x, const WindowSizes& output_size) {
  return adaptive_pool({"adaptive_max_pool1d", 1}, x, output_size, true);
}

Tensor adaptive_max_pool2d(const Tensor& x, const WindowSizes& output_size) {
  return adaptive_pool({"adaptive_max_pool2d", 2}, x, output_size, true);
}

Tensor adaptive_avg_pool1d(const Tensor& x, const WindowSizes& output_size) {
  return adaptive_pool({"adaptive_avg_pool1d", 1}, x, output_size, false);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const WindowSizes& output_size) {
  return adaptive_pool({"adaptive_avg_pool2d", 2}, x, output_size, false);
}

}  // namespace sheaf
