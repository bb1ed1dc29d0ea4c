#include "core/files/file.h"
#include "core/tensordict/tree.h"
#include "nn/onnx/load/plan.h"
#include "nn/onnx/save/merge.h"
#include "nn/onnx/save/tracer.h"
#include "nn/onnx/unobserved.h"
#include "sheaf/autograd.h"
#include "sheaf/nn/onnx.h"
#include "sheaf/ops.h"
#include "sheaf/random.h"
#include "sheaf/runtime.h"

namespace sheaf {

using namespace detail;

namespace {

constexpr std::int64_t written_opset = 17;

/// Primes, which few other sizes will be multiples of. If one is, the traces differ, and the next three are tried.
constexpr std::int64_t trial_batches[][3] = {{37, 41, 43}, {59, 61, 67}};

/// The entries at `keys`, and the leaves of those that are TensorDicts.
std::vector<Item> leaves_at(const TensorDict& td, const Keys& keys) {
  Keys present;
  std::ranges::copy_if(keys, std::back_inserter(present), [&](const Key& key) { return td.contains(key); });
  std::vector<Item> leaves;
  for (const Key& key : present) {
    for (const Item& leaf : td.select({key}).items(all_leaves)) {
      if (std::ranges::count(leaves, leaf.key, &Item::key) == 0) leaves.push_back(leaf);
    }
  }
  return leaves;
}

TracedGraph trace_call(const nn::KeyedModule& module, const TensorDict& example) {
  const auto is_f64 = [](const Item& x) { return x.value.is<Tensor>() && x.value.dtype() == DType::f64; };
  TensorDict td = example.apply([](const Tensor& x) { return clone(x); });
  const std::vector<Item> inputs = leaves_at(td, module.in_keys());
  TracedGraph graph = {std::make_unique<Sketch>(std::ranges::any_of(inputs, is_f64)),
                       td.batch_dims() > 0 ? td.batch_size()[0] : 0};
  Tracer tracer(*graph.sketch, module);
  for (const auto& [key, value] : inputs) {
    if (!value.is<Tensor>()) continue;
    tracer.add_input(key, value);
    graph.inputs.push_back({key, tracer.read(value), value.dtype(), value.shape()});
  }
  {
    const Watch watch(tracer);
    const Override<Tap*> tap(thread_context.tap, &tracer);
    module.forward(td);
  }
  for (const Key& key : module.out_keys()) {
    if (key.path() != "_" && !td.contains(key)) fail(R"(the out key "{}" was not written)", key.path());
  }
  for (const auto& [key, value] : leaves_at(td, module.out_keys())) {
    if (value.is_none()) continue;
    if (!value.is<Tensor>()) fail(R"(the output "{}" is {}, and ONNX needs a tensor)", key, value.type_name());
    graph.outputs.push_back({key, tracer.read(value), value.dtype(), value.shape()});
  }
  if (graph.outputs.empty()) fail("the module has no tensor among its outputs");
  return graph;
}

/// The traces say nothing of a module that takes another way at some batch size. So this compares the two on `rows`.
void check_agreement(const OnnxModel& model, const nn::KeyedModule& module, const TensorDict& rows) {
  TensorDict td = rows.clone();
  TensorList inputs, outputs;
  for (const Item& input : leaves_at(rows, module.in_keys())) {
    if (input.value.is<Tensor>()) inputs.push_back(input.value);
  }
  const Device device = inputs[0].device();
  try {
    module.forward(td);
    synchronize(device);
  } catch (const Error&) {
    return;  // It takes no such batch.
  }
  const Unobserved unobserved;
  const auto refusal = [&](std::string_view cause) {
    return fmt::format(
        "its export would be wrong at a batch of {} ({}); if it treats that size apart, give the example an "
        "empty batch size to fix all its sizes",
        rows.batch_size()[0], cause);
  };
  with_context([&] { GraphPlan({model, {}, {}, device}, inputs, outputs), synchronize(device); }, refusal);
  for (std::size_t i = 0; const auto& [key, value] : leaves_at(td, module.out_keys())) {
    if (!value.is<Tensor>()) continue;
    const Tensor own = nan_to_num(flatten(to(value, Device(), DType::f64))),
                 exported = nan_to_num(flatten(to(outputs.at(i++), Device(), DType::f64)));
    // Loosely, since the module may work in half precision. Rounding may also change a choice.
    if (own.numel() == exported.numel() && (own.numel() == 0 || !is_floating_point(value.dtype()) ||
                                            (max(abs(own - exported)) <= 0.05 * max(abs(own)) + 1e-3).item<bool>()))
      continue;
    fail("{}", refusal(fmt::format(R"("{}" differs)", key)));
  }
}

OnnxModel export_model(const nn::KeyedModule& module, const TensorDict& given) {
  // Any other entry would end up in the file as a constant.
  TensorDict example = given.select({});
  for (const Key& key : module.in_keys()) {
    if (given.contains(key)) example.update(given.select({key}));
  }
  // This throws, with the keys that there are.
  if (example.empty() && !given.empty() && !module.in_keys().empty()) given.get(module.in_keys()[0]);
  std::vector<TracedGraph> traces;
  if (example.batch_dims() == 0) {
    traces.push_back(trace_call(module, example));
    return {merge_traces(traces), written_opset};
  }
  if (example.batch_size()[0] == 0) fail("the example has no rows");
  for (const auto& batches : trial_batches) {
    traces.clear();
    for (const std::int64_t batch : batches)
      traces.push_back(trace_call(module, example[arange(batch) % example.batch_size()[0]]));
    if (traces[0].inputs.empty()) fail("the module takes no tensor that could tell it the batch size");
    if (!are_alike(traces)) continue;
    OnnxModel model = {merge_traces(traces), written_opset};
    check_agreement(model, module, example);
    if (example.batch_size()[0] > 1) check_agreement(model, module, example[Slice(0, 1)]);
    return model;
  }
  fail(
      "the module runs other ops at other batch sizes, as a loop over the rows or a loaded graph that runs in parts "
      "would; give the example an empty batch "
      "size to fix all its sizes");
}

}  // namespace

void nn::save_onnx(const KeyedModule& module, const TensorDict& example, const FilePath& path) {
  with_path("save_onnx", path.string(), [&] {
    if (is_capturing() || is_tapped()) fail("it cannot be part of a captured step or of another export");
    const NoGrad no_grad;
    // A run that exports now and then stays the same run.
    const Tensor random_state = get_rng_state();
    try {
      write_onnx(export_model(module, example), path.string());
    } catch (...) {
      set_rng_state(random_state);
      throw;
    }
    set_rng_state(random_state);
  });
}

}  // namespace sheaf
