#include "tests/ops/cases.h"

#include <algorithm>

namespace sheaf::test {

const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> all;
    for (const auto part : {elementwise_cases, tensor_cases, tensordict_cases, module_cases, distribution_cases}) {
      for (const Case& row : part()) all.push_back(row);
    }
    return all;
  }();
  return cases;
}

Tensors make_inputs(const std::vector<Input>& inputs) {
  const Generator generator(7);
  Tensors tensors;
  for (const Input& input : inputs) {
    const Tensor x = lerp(input.low, input.high, rand(input.shape, {.dtype = DType::f64, .generator = generator}));
    tensors.push_back(input.dtype == DType::boolean ? x > 0
                                                    : (input.dtype == DType::i64 ? floor(x).to(DType::i64) : x));
  }
  return tensors;
}

Tensors flatten(const Value& result) {
  if (result.is<Tensor>()) return {result.as<Tensor>()};
  Tensors tensors;
  std::vector<Value> parts;
  if (const auto* td = result.get_if<TensorDict>()) {
    const Shape batch_size = td->batch_size();
    tensors.push_back(tensor(std::vector(batch_size.begin(), batch_size.end())));
    std::vector<Item> items = td->items();
    std::sort(items.begin(), items.end(), [](const Item& a, const Item& b) { return a.key < b.key; });
    for (const Item& item : items) parts.push_back(item.value);
  } else {
    parts = result.as<std::vector<Value>>();
  }
  for (const Value& part : parts) {
    for (const Tensor& x : flatten(part)) tensors.push_back(x);
  }
  return tensors;
}

Tensor weighted_sum(const Tensors& outputs) {
  Tensor total;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& y = outputs[i];
    if (!y.requires_grad()) continue;
    const Tensor weights = cos(arange(y.numel(), {DType::f64, y.device()}) + i).view(y.shape());
    const Tensor part = sum(y.to(DType::f64) * weights);
    total = total.defined() ? total + part : part;
  }
  return total;
}

Tensors placed(Tensors inputs, Device device, DType dtype) {
  for (Tensor& x : inputs) x = x.to(device, is_floating_point(x.dtype()) ? dtype : x.dtype());
  return inputs;
}

Outcome run(const Case& row, Tensors inputs) {
  for (Tensor& x : inputs) x = x.detach().requires_grad_(is_floating_point(x.dtype()));
  Outcome outcome = {flatten(row.call(inputs)), {}};
  if (const Tensor total = weighted_sum(outcome.outputs); total.defined()) total.backward();
  for (const Tensor& x : inputs) outcome.grads.push_back(x.grad().defined() ? x.grad() : zeros_like(x));
  return outcome;
}

Tensor scrambled(const Tensor& x) {
  Shape reversed, order;
  for (int axis = x.dim() - 1; axis >= 0; --axis) {
    reversed.push_back(x.size(axis));
    order.push_back(axis);
  }
  reversed.push_back(2);
  return zeros(reversed, x.options()).select(-1, 1).permute(order).copy_(x);
}

}  // namespace sheaf::test
