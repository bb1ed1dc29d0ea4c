// A convolution's definition is its weight, as a matrix, times the patches of its input. The gradients of each of its
// three parts are the other two, so it can be differentiated any number of times.

#include "core/ops/images/convolve.h"

#include <algorithm>

#include "core/autograd/node.h"
#include "core/jobs/submit.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map.h"
#include "core/ops/tap.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

/// Whether an image is its own patches, and large enough for a product of its own.
bool is_pointwise(const Convolution& form) {
  const auto is_plain = [](const Windows& axis) {
    return axis.kernel == 1 && axis.stride.value == 1 && axis.padding == 0 && axis.count.value == axis.size.value;
  };
  return is_plain(form.rows) && is_plain(form.columns) &&
         (form.images == 1 || (form.device.is_cpu() && form.rows.size.value * form.columns.size.value >= 256));
}

/// Runs the definition on some images, or on some of one image's rows of windows. The tensors are contiguous.
class PatchProduct {
 public:
  PatchProduct(const Convolution& form, const ConvolutionParts& parts, const Tensor& bias)
      : form_(form),
        is_pointwise_(is_pointwise(form)),
        input_(parts[Convolution::input]),
        output_(parts[Convolution::output]),
        matrices_(view(parts[Convolution::weight], {form.groups, form.out_channels / form.groups, -1})),
        bias_(bias.defined() ? view(bias, {-1, 1, 1}) : bias) {}

  void run() {
    // On the CPU about an L2 cache of patches, and on a GPU enough to keep it busy.
    const std::int64_t room = form_.device.is_cpu() ? std::max<std::int64_t>(1 << 17, 2 * matrices_.numel()) : 1 << 25;
    const std::int64_t height = form_.rows.count.value,
                       each_row = form_.groups * matrices_.size(2) * form_.columns.count.value;
    const std::int64_t images = is_pointwise_ ? 1 : std::max<std::int64_t>(room / each_row / height, 1),
                       rows = is_pointwise_ ? height : std::clamp<std::int64_t>(8 * room / each_row, 1, height);
    // A running sum of the chunks would round a half too often, or in the end an f32.
    const std::int64_t chunks = ((form_.images - 1) / images + 1) * ((height - 1) / rows + 1);
    if (form_.wanted == Convolution::weight && chunks > (form_.dtype == compute_type(form_.dtype) ? 256 : 1))
      total_ = zeros_like(matrices_, {.dtype = DType::f64});
    for (std::int64_t image = 0; image < form_.images; image += images) {
      for (std::int64_t row = 0; row < height; row += rows)
        run_chunk(image, std::min(images, form_.images - image), row, std::min(rows, height - row));
    }
    if (total_.defined()) matrices_.copy_(total_);
  }

 private:
  void run_chunk(std::int64_t image, std::int64_t images, std::int64_t row, std::int64_t rows) const {
    const std::int64_t width = form_.columns.count.value;
    const Shape shape = {form_.groups, matrices_.size(2), images * rows * width};
    const Tensor patches = is_pointwise_ ? view(input_[image], shape) : empty(shape, input_.options());
    Patches job = {form_.device,        form_.dtype,  impl(input_).address(image * input_.strides()[0]),
                   address_of(patches), images,       form_.in_channels,
                   form_.rows,          form_.columns};
    job.rows.count = Divisor(rows);
    job.rows.padding -= row * job.rows.stride.value;
    // The products have the channels first.
    const Tensor part = transpose(narrow(narrow(output_, 0, image, images), 2, row, rows), 0, 1);
    const bool is_in_place = form_.wanted != Convolution::output || part.is_contiguous();
    const Tensor packed = is_in_place ? contiguous(part) : empty_like(part),
                 products = view(packed, {form_.groups, matrices_.size(1), -1});
    if (form_.wanted == Convolution::input) {
      multiply_batches_into(patches, transpose(matrices_, 1, 2), products, false);
      job.is_adjoint = true, job.accumulate = row > 0;
      return is_pointwise_ ? void() : submit(job);
    }
    if (!is_pointwise_) submit(job);
    if (form_.wanted == Convolution::output) {
      multiply_batches_into(products, matrices_, patches, false);
      const Tensor to = transpose(part, 0, 1), from = transpose(packed, 0, 1);
      if (bias_.defined()) return map_into(to, MapOp::add, std::array<Operand, 2>{from, bias_});
      if (!is_in_place) copy_elements(impl(to), impl(from));
    } else {
      multiply_batches_into(matrices_, products, transpose(patches, 1, 2), !total_.defined() && image + row > 0);
      if (total_.defined()) total_.add_(matrices_);
    }
  }

  const Convolution& form_;
  bool is_pointwise_;
  Tensor input_, output_, matrices_, bias_;
  /// The weight's gradient, while chunks add to it.
  Tensor total_;
};

/// Records nothing. The wanted part is contiguous.
void work_out(Convolution form, ConvolutionParts parts, Tensor bias) {
  const NoGrad no_grad;
  const Tensor result = parts[form.wanted];
  if (std::ranges::any_of(parts, [](const Tensor& x) { return x.numel() == 0; })) {
    bias.defined() ? result.copy_(reshape(bias, {-1, 1, 1})) : result.zero_();
    return;
  }
  if (bias.defined()) bias = contiguous(bias);
  form.bias = address_of(bias);
  const bool is_direct =
      form.device.is_cpu() && !(is_pointwise(form) && form.dtype == DType::f32) && can_convolve(form);
  if (!is_direct && form.device.is_cpu() && form.dtype != compute_type(form.dtype)) {
    form.dtype = DType::f32;
    for (Tensor& x : parts) x = x.is_same(result) ? empty_like(x, {.dtype = form.dtype}) : to(x, form.dtype);
    work_out(form, parts, bias.defined() ? to(bias, form.dtype) : bias);
    return copy_elements(impl(result), impl(parts[form.wanted]));
  }
  for (int i = 0; Tensor & x : parts) form.parts[i++] = address_of(x = contiguous(x));
  is_direct ? submit(form) : PatchProduct(form, parts, bias).run();
}

/// Its inputs are the three parts, of which the wanted one is absent, and the bias.
struct ConvolutionRule {
  static constexpr bool is_differentiable = true;

  const char* op;
  Convolution form;
  std::array<Saved, 3> saved = {};

  void operator()(Backward& pass) const {
    const Tensor grad = contiguous(pass.grad());
    // The weight's goes first, while the input's takes no memory yet.
    for (const auto part : {Convolution::weight, Convolution::input, Convolution::output}) {
      if (!pass.needs(part)) continue;
      const int other = 3 - part - form.wanted;
      ConvolutionParts parts;
      parts[form.wanted] = grad;
      parts[other] = pass.as_input(other, pass.unpack(saved[other]));
      Convolution turned = form;
      turned.wanted = part;
      if (pass.creates_graph()) {
        pass.give(part, convolve(op, turned, parts));
      } else {
        pass.overwrite(part, [&](const Tensor& out) { parts[part] = out, work_out(turned, std::move(parts), {}); });
      }
    }
    if (pass.needs(3)) pass.give(3, sum(grad, {0, 2, 3}));
  }
};

}  // namespace

Tensor convolve(const char* op, const Convolution& form, const ConvolutionParts& parts, const Tensor& bias) {
  if (is_tapped()) {
    const Tensor& images = parts[form.wanted == Convolution::output ? Convolution::input : Convolution::output];
    return tapped({form, {images, parts[Convolution::weight], bias}}, [&] { return convolve(op, form, parts, bias); });
  }
  ConvolutionParts all = parts;
  Tensor result = all[form.wanted] = allocate(form.shape_of(form.wanted), form.dtype, form.device);
  work_out(form, std::move(all), bias);
  if (!wants_grad(parts[0], parts[1], parts[2], bias)) return result;
  ConvolutionRule rule = {op, form};
  for (int part = 0; part < 3; ++part) {
    if (const int other = 3 - part - form.wanted; part != form.wanted && wants_grad(parts[part]))
      rule.saved[other] = Saved(parts[other]);
  }
  record(op, result, {parts[0], parts[1], parts[2], bias}, std::move(rule));
  return result;
}

}  // namespace sheaf::detail
