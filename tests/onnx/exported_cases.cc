#include "tests/onnx/exported_cases.h"

namespace sheaf::test {
namespace {

/// With a batch, the inputs that lack it become constants.
KeyedCase keyed(const Case& row, Device device, bool has_batch) {
  const Tensors given = placed(make_inputs(row.inputs), device, DType::f32);
  TensorDict example({}, has_batch ? Shape{given[0].size(0)} : Shape());
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!has_batch || (given[i].dim() > 0 && given[i].size(0) == given[0].size(0)))
      example.set("in" + std::to_string(i), given[i]);
  }
  Keys outputs(flatten(row.call(placed(make_inputs(row.inputs), device, DType::f32))).size(), "_");
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = "out" + std::to_string(i);
  const std::function body = [=, call = row.call](TensorDict& td) {
    Tensors x;
    for (const Tensor& constant : given) x.push_back(clone(td.get("in" + std::to_string(x.size()), constant)));
    td.set_batch_size({});
    for (std::size_t i = 0; const Tensor& y : flatten(call(x))) {
      if (i == outputs.size()) throw Error("the number of results follows the batch");
      td.set(outputs[i++], y);
    }
  };
  return {row.name + (has_batch ? " with a batch" : ""), nn::dispatch(body, {example.keys(), outputs}), example};
}

}  // namespace

TensorDict KeyedCase::inputs(std::int64_t rows) const {
  return example.batch_dims() > 0 ? example[(7 * arange(rows) + 1) % example.numel()] : example;
}

std::vector<KeyedCase> keyed_cases(Device device) {
  std::vector<KeyedCase> cases;
  for (const Case& row : all_cases()) {
    cases.push_back(keyed(row, device, false));
    try {
      const KeyedCase batched = keyed(row, device, true);
      for (const int rows : {9, 37}) batched.module(batched.inputs(rows));
      cases.push_back(batched);
    } catch (const Error&) {
      continue;
    }
  }
  return cases;
}

}  // namespace sheaf::test
