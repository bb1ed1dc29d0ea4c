#include "core/ops/map.h"

#include <algorithm>
#include <array>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/jobs/submit.h"
#include "core/kernels/convert.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "core/ops/formulas.h"
#include "core/ops/map_rules.h"
#include "core/ops/tap.h"
#include "core/tensor/replica.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf::detail {
namespace {

using Operands = std::span<const Operand>;

/// What a call works out before it touches any memory.
struct Plan {
  Shape shape;
  Device device;
  /// The type in which the operands meet, and that of the result.
  DType common, result;
  bool wants_grad = false;
};

Device common_device(const char* name, Operands inputs) {
  const TensorImpl* anchor = nullptr;
  for (const Operand& input : inputs) {
    if (input.tensor() == nullptr) continue;
    const TensorImpl& tensor = impl(*input.tensor());
    if (anchor == nullptr || (goes_anywhere(*anchor) && !goes_anywhere(tensor))) {
      anchor = &tensor;
    } else if (!goes_anywhere(tensor)) {
      require_same_device(name, *anchor, tensor);
    } else if (goes_anywhere(*anchor) && thread_context.replica != nullptr &&
               tensor.device == thread_context.replica->device) {
      anchor = &tensor;
    }
  }
  return anchor != nullptr ? anchor->device : Device();
}

/// A number, or a tensor with no axes, does not widen a small integer type. Arithmetic wraps around either way, but
/// these ops would give a result that fits neither the value nor its wrapped form. A bound that never applies is fine.
void require_representable(const char* name, MapOp op, DType dtype, Operands inputs) {
  using enum MapOp;
  const bool is_strict =
      op == floor_divide || op == remainder || op == where || op == lt || op == le || op == gt || op == ge;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_ceiling = op == minimum || op == clamp_max || (op == clamp && i == 2);
    const bool is_floor = op == maximum || op == clamp_min || (op == clamp && i == 1);
    const Tensor* tensor = inputs[i].tensor();
    if (!(is_strict || is_ceiling || is_floor) || (tensor != nullptr && tensor->dtype() <= dtype)) continue;
    const std::int64_t first = is_floor ? INT64_MIN : (dtype == DType::u8 ? 0 : INT32_MIN),
                       last = is_ceiling ? INT64_MAX : (dtype == DType::u8 ? UINT8_MAX : INT32_MAX);
    if (tensor != nullptr) {
      check_bounds(name, *tensor, first, last, "{0}: {1} does not fit the other operand's type; widen that with to()");
    } else if (const auto number = inputs[i].number().as<std::int64_t>(); number < first || number > last) {
      fail("{}: {} does not fit {}; widen the tensor with to()", name, number, dtype);
    }
  }
}

Plan make_plan(const char* name, MapOp op, Operands inputs) {
  const Domain domain = traits_of(op).domain;
  Plan plan{{}, common_device(name, inputs), result_type(inputs), {}};
  for (const Operand& input : inputs) {
    if (input.tensor() == nullptr) continue;
    const TensorImpl& tensor = impl(*input.tensor());
    if (plan.shape.empty()) {
      plan.shape = tensor.shape;
    } else if (!broadcast_into(plan.shape, tensor.shape)) {
      fail("{}: shapes {} and {} do not broadcast", name, plan.shape, tensor.shape);
    }
    if (tensor.requires_grad && thread_context.grad_enabled) plan.wants_grad = domain != Domain::test;
  }
  if (domain == Domain::real && !is_floating_point(plan.common)) plan.common = DType::f32;
  if (domain == Domain::numeric && plan.common == DType::boolean) {
    fail("{}: needs numbers, got bool; convert with to(), or use the logical ops", name);
  }
  if (plan.common == DType::u8 || plan.common == DType::i32) require_representable(name, op, plan.common, inputs);
  plan.result = domain == Domain::test ? DType::boolean : plan.common;
  return plan;
}

Scalar read_scalar(const TensorImpl& tensor) {
  return with_type(tensor.dtype, [&]<class T>(T) -> Scalar {
    return convert<ComputeType<T>>(*static_cast<const T*>(lend(tensor, Use::read)));
  });
}

/// So that a half which was set to 0.1 equals 0.1.
Scalar rounded_to(DType dtype, Scalar number) {
  return with_real_type(dtype, [&]<class T>(T) -> Scalar { return convert<double>(convert<T>(number.as<double>())); });
}

void launch(MapOp op, const Plan& plan, const TensorImpl& out, Operands inputs) {
  if (out.numel == 0) return;
  if (is_tapped())
    return tapped({basic::Map{op, plan.common}, {inputs.begin(), inputs.end()}, &out},
                  [&] { launch(op, plan, out, inputs); });
  const bool rounds = traits_of(op).domain == Domain::test && is_floating_point(plan.common);
  Map job{op, compute_type(plan.common), Loop(plan.device, plan.shape)};
  out.add_to(job.loop);
  PoolVector<Tensor> rounded;
  for (const Operand& input : inputs) {
    const TensorImpl* tensor = input.tensor() != nullptr ? &impl(*input.tensor()) : nullptr;
    if (tensor != nullptr && tensor->device == plan.device) {
      // The kernel itself rounds only to the compute type.
      if (rounds && job.compute != plan.common && tensor->dtype != plan.common)
        tensor = &impl(rounded.emplace_back(to(detach(*input.tensor()), plan.common)));
      tensor->add_to(job.loop);
    } else {
      const Scalar number = tensor != nullptr ? read_scalar(*tensor) : input.number();
      job.loop.add(rounds ? rounded_to(plan.common, number) : number);
    }
  }
  job.loop.simplify();
  submit(job);
}

/// The usual call has contiguous real tensors of one shape, type and device, and perhaps numbers. Nothing then needs
/// promoting or broadcasting, and the loop is one line. Returns the first tensor, or null for any other call.
const TensorImpl* usual_form(MapOp op, Operands inputs, bool& requires_grad) {
  const TensorImpl* first = nullptr;
  for (const Operand& input : inputs) {
    if (input.tensor() == nullptr) continue;
    const TensorImpl& tensor = impl(*input.tensor());
    if (!tensor.is_contiguous) return nullptr;
    if (first == nullptr) {
      first = &tensor;
    } else if (tensor.dtype != first->dtype || tensor.device != first->device || tensor.shape != first->shape) {
      return nullptr;
    }
    requires_grad |= tensor.requires_grad;
  }
  return first != nullptr && first->numel > 0 && is_floating_point(first->dtype) && traits_of(op).domain != Domain::test
             ? first
             : nullptr;
}

void launch_usual(MapOp op, const TensorImpl& out, Operands inputs) {
  Map job{op, compute_type(out.dtype), Loop(out.device, out.numel)};
  job.loop.add_line(out.address(), out.dtype);
  for (const Operand& input : inputs)
    input.tensor() ? job.loop.add_line(impl(*input.tensor()).address(), out.dtype) : job.loop.add(input.number());
  submit(job);
}

Tensor run_plan(MapOp op, const Plan& plan, Operands inputs) {
  Tensor result = allocate(plan.shape, plan.result, plan.device);
  launch(op, plan, impl(result), inputs);
  if (plan.wants_grad) record_map(op, result, inputs);
  return result;
}

/// The ops whose results have too wide a range for a half, or lose too much in one.
bool is_raised_by_autocast(MapOp op) {
  using enum MapOp;
  constexpr MapOp ops[] = {acos,  asin,     exp, expm1, log,    log10,        log2,        log1p,         reciprocal,
                           rsqrt, softplus, tan, pow,   square, zeroth_power, third_power, inverse_square};
  return std::find(std::begin(ops), std::end(ops), op) != std::end(ops);
}

int category(DType dtype) { return is_floating_point(dtype) ? 2 : (dtype == DType::boolean ? 0 : 1); }

Plan plan_in_place(const char* name, MapOp op, Operands inputs) {
  const TensorImpl& self = impl(*inputs[0].tensor());
  Plan plan = make_plan(name, op, inputs);
  if (plan.device != self.device) refuse_devices(name, self.device, plan.device);
  if (plan.shape != self.shape) fail("{}: a result of shape {} does not fit in {}", name, plan.shape, self.shape);
  if (category(plan.result) > category(self.dtype)) {
    fail("{}: a result of type {} does not fit in {}; use the out-of-place op", name, plan.result, self.dtype);
  }
  plan.wants_grad = check_writable(name, self, plan.wants_grad);
  return plan;
}

}  // namespace

DType result_type(Operands operands) {
  // Bool promotes to anything, so it stands for "none of this rank".
  DType with_axes = DType::boolean, without_axes = DType::boolean, numbers = DType::boolean;
  for (const Operand& operand : operands) {
    if (operand.tensor() == nullptr) {
      numbers = std::max(numbers, std::min(operand.number().dtype(), DType::f32));
    } else {
      const TensorImpl& tensor = impl(*operand.tensor());
      DType& group = tensor.rank() > 0 ? with_axes : without_axes;
      group = group == DType::boolean || group == tensor.dtype ? tensor.dtype : promote_types(group, tensor.dtype);
    }
  }
  const auto prefer = [](DType higher, DType lower) { return category(lower) > category(higher) ? lower : higher; };
  return prefer(with_axes, prefer(without_axes, numbers));
}

Tensor map_span(MapOp op, Operands inputs) {
  bool requires_grad = false;
  const TensorImpl* model = usual_form(op, inputs, requires_grad);
  if (model == nullptr || is_tapped()) return run_plan(op, make_plan(name_of(op), op, inputs), inputs);
  Tensor result = allocate(model->shape, model->dtype, model->device);
  launch_usual(op, impl(result), inputs);
  if (requires_grad && thread_context.grad_enabled) record_map(op, result, inputs);
  return result;
}

Tensor map(MapOp op, std::initializer_list<Operand> inputs) {
  if (!is_autocasting() || !is_raised_by_autocast(op)) return map_span(op, inputs);
  Plan plan = make_plan(name_of(op), op, inputs);
  plan.result = plan.common = raised(plan.common);
  return run_plan(op, plan, inputs);
}

void map_into(const Tensor& out, MapOp op, Operands inputs) {
  Plan plan = make_plan(name_of(op), op, inputs);
  plan.device = out.device();
  launch(op, plan, impl(out), inputs);
}

Tensor widened(const Tensor& x) { return is_floating_point(x.dtype()) ? to(x, compute_type(x.dtype())) : x; }

void run_fused(FusedOp op, std::initializer_list<Tensor> outputs, std::initializer_list<Operand> inputs,
               DType at_least) {
  const TensorImpl& first = impl(*outputs.begin());
  if (first.numel == 0) return;
  if (is_tapped()) {
    for (const Tensor* output = outputs.begin(); const Tensor& result : by_formula(op, inputs))
      copy_elements(impl(*output++), impl(result));
    return;
  }
  Fused job{op, static_cast<int>(outputs.size()), std::max(first.dtype, at_least), Loop(first.device, first.shape)};
  for (const Tensor& output : outputs) impl(output).add_to(job.loop);
  for (const Operand& input : inputs) {
    const Tensor* tensor = input.tensor();
    if (tensor == nullptr || !tensor->defined()) {
      job.loop.add(input.number());
    } else {
      impl(*tensor).device == first.device ? impl(*tensor).add_to(job.loop) : job.loop.add(read_scalar(impl(*tensor)));
    }
  }
  job.loop.simplify();
  submit(job);
}

void check_in_place(const char* name, MapOp op, std::initializer_list<Operand> inputs) {
  plan_in_place(name, op, inputs);
}

const Tensor& map_in_place(const char* name, MapOp op, std::initializer_list<Operand> inputs) {
  const Tensor& target = *inputs.begin()->tensor();
  const TensorImpl& self = impl(target);
  const Plan plan = plan_in_place(name, op, inputs);

  Tensor copies[max_map_inputs];
  std::array<Operand, max_map_inputs> safe = {0, 0, 0, 0};
  std::size_t count = 0;
  for (const Operand& input : inputs) {
    safe[count] = input;
    if (input.tensor() != nullptr && may_overlap(*impl(*input.tensor()).storage, *self.storage)) {
      // A gradient rule needs the values from before the write.
      if (plan.wants_grad) {
        safe[count] = copies[count] = clone(*input.tensor());
      } else if (!has_same_elements(impl(*input.tensor()), self)) {
        safe[count] = copies[count] = safe_from_writes(*input.tensor(), self);
      }
    }
    ++count;
  }
  if (plan.wants_grad) {
    become(target, map_span(op, {safe.data(), count}));
  } else {
    launch(op, plan, self, {safe.data(), count});
  }
  return target;
}

}  // namespace sheaf::detail
