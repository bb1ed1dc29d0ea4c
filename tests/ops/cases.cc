#include "tests/ops/cases.h"

#include <algorithm>

namespace sheaf::test {

const std::vector<Case>& all_cases() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> all;
    for (const auto part : {elementwise_cases, tensor_cases, tensordict_cases, module_cases, distribution_cases,
                            image_cases, matrix_cases}) {
      for (const Case& row : part()) all.push_back(row);
    }
    return all;
  }();
  return cases;
}

bool mentions(const Case& row, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return row.name.find(word) != std::string::npos; });
}

Case resized(Case row, int dim, std::int64_t size) {
  const std::int64_t old = dim == 0 ? row.inputs[0].shape[0] : row.inputs[0].shape.back();
  for (Input& input : row.inputs) {
    for (int axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis] == old) input.shape[axis] = size;
    }
  }
  return row;
}

std::vector<Case> degenerate_cases() {
  std::vector<Case> cases;
  for (const Case& row : all_cases()) {
    Case& scalars = cases.emplace_back(row);
    scalars.name += " with no axes";
    for (Input& input : scalars.inputs)
      input = input.dtype == DType::i64 ? positions({}, 0, 1) : Input{{}, input.low, input.high, input.dtype};
    cases.emplace_back(resized(row, 0, 0)).name += " with no rows";
    cases.emplace_back(resized(row, -1, 0)).name += " with no columns";
  }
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
    // Unlike `tensor`, this can be captured.
    const Tensor sizes = tensors.emplace_back(empty({td->batch_dims()}, {DType::i64}));
    for (int axis = 0; axis < td->batch_dims(); ++axis) sizes[axis].fill_(td->batch_size()[axis]);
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

Outcome run(const Case& row, Tensors inputs, Tensor (*seed)(const Tensor& output)) {
  for (Tensor& x : inputs) x = x.detach().requires_grad_(is_floating_point(x.dtype()));
  Outcome outcome = {flatten(row.call(inputs)), {}};
  Tensors roots, seeds;
  for (const Tensor& y : seed != nullptr ? outcome.outputs : Tensors{weighted_sum(outcome.outputs)}) {
    if (!y.defined() || !y.requires_grad()) continue;
    roots.push_back(y);
    seeds.push_back(seed != nullptr ? seed(y) : ones_like(y));
  }
  if (!roots.empty()) backward(roots, seeds);
  for (const Tensor& x : inputs) {
    outcome.reached.push_back(x.grad().defined());
    outcome.grads.push_back(x.grad().defined() ? x.grad() : zeros_like(x));
  }
  return outcome;
}

Outcome recorded_outcome(const TensorDict& recorded, const Case& row) {
  const auto numbered = [&](const std::string& kind) {
    Tensors tensors;
    const auto key = [&] { return row.name + "/" + kind + "/" + std::to_string(tensors.size()); };
    while (recorded.contains(key())) tensors.push_back(recorded[key()]);
    return tensors;
  };
  const auto reached = recorded[row.name + "/reached"].to_vector<int>();
  return {numbered("output"), numbered("grad"), {reached.begin(), reached.end()}};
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
