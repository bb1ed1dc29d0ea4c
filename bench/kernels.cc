// Each family of kernels, as rows by columns. On a GPU, read the bytes a second beside those of "copy" at the same
// size.

#include "bench/workloads.h"

namespace sheaf::bench {
namespace {

const std::vector<Shape> kernel_sizes = {{4096, 128}, {65536, 256}};

/// `make` prepares a step from a matrix. The step must read and write `passes` times as many bytes as that has.
void add_kernel(const std::string& name, double passes,
                const std::function<std::function<Value()>(const Tensor&)>& make) {
  add("kernel_" + name, kernel_sizes, [=](const Run& run) {
    const Tensor x = run.randn(run.size);
    run.measure(make(x));
    run.count_bytes(static_cast<std::int64_t>(4 * passes) * x.numel());
  });
}

void add_op(const std::string& name, double passes, Value (*op)(const Tensor&)) {
  add_kernel(name, passes, [=](const Tensor& x) { return [=] { return op(x); }; });
}

/// Times the backward pass alone.
void add_gradient(const std::string& name, double passes, Tensor (*op)(const Tensor&)) {
  add_kernel(name + "_grad", passes, [=](const Tensor& x) {
    const Tensor y = op(x.requires_grad_()), seed = rand_like(y);
    return [=] { return x.set_grad({}), y.backward(seed, {.retain_graph = true}), x.grad(); };
  });
}

Tensor classes_for(const Tensor& x, std::int64_t count) { return randint(count, {x.size(0)}, {.device = x.device()}); }

/// 64 tensors, as a network's parameters are.
TensorDict as_leaves(const Tensor& x) {
  TensorDict td;
  for (const Tensor& part : x.chunk(64)) td.set(std::to_string(td.keys().size()), part.clone());
  return td;
}

void add_rows() {
  add_op("softmax", 2, [](const Tensor& x) -> Value { return softmax(x, 1); });
  add_op("softmax_of_columns", 2, [](const Tensor& x) -> Value { return softmax(x, 0); });
  add_op("log_softmax", 2, [](const Tensor& x) -> Value { return log_softmax(x, 1); });
  add_op("var", 1, [](const Tensor& x) -> Value { return x.var(1); });
  add_op("categorical", 1, [](const Tensor& x) -> Value { return dist::Categorical(x).sample(); });
  add_kernel("cross_entropy", 1, [](const Tensor& x) {
    return [x, classes = classes_for(x, x.size(1))] { return nn::cross_entropy(x, classes); };
  });
  add_kernel("layer_norm", 2, [](const Tensor& x) {
    const nn::LayerNorm norm(x.size(1), {.device = x.device()});
    norm.requires_grad_(false);
    return [=] { return norm(x); };
  });
  add_gradient("softmax", 3, [](const Tensor& x) { return softmax(x, 1); });
  add_gradient("log_softmax", 3, [](const Tensor& x) { return log_softmax(x, 1); });
  add_gradient("layer_norm", 6, [](const Tensor& x) { return nn::LayerNorm(x.size(1), {.device = x.device()})(x); });
}

void add_lists() {
  add_kernel("soft_update", 3, [](const Tensor& x) {
    return [target = as_leaves(x), online = as_leaves(x)] { return target.lerp_(online, 0.005), Value(); };
  });
  const auto with_gradients = [](const Tensor& x) {
    std::vector<Tensor> parameters;
    for (const Item& item : as_leaves(x).items()) {
      parameters.push_back(item.value.as<Tensor>().requires_grad_());
      parameters.back().set_grad(item.value);
    }
    return parameters;
  };
  add_kernel("clip_grad_norm", 3, [=](const Tensor& x) {
    return [parameters = with_gradients(x)] { return nn::clip_grad_norm_(parameters, 1); };
  });
  add_kernel("adam", 7, [=](const Tensor& x) {
    return [adam = std::make_shared<optim::Adam>(with_gradients(x))] { return adam->step(), Value(); };
  });
}

}  // namespace

void add_kernels() {
  add_op("gelu", 2, [](const Tensor& x) -> Value { return gelu(x); });
  add_op("transpose", 2, [](const Tensor& x) -> Value { return x.t().contiguous(); });
  add_op("cat", 2, [](const Tensor& x) -> Value { return cat(x.chunk(2), 1); });
  add_op("sum_of_all", 1, [](const Tensor& x) -> Value { return x.sum(); });
  add_op("sum_of_rows", 1, [](const Tensor& x) -> Value { return x.sum(1); });
  add_op("sum_of_columns", 1, [](const Tensor& x) -> Value { return x.sum(0); });
  add_op("argmax", 1, [](const Tensor& x) -> Value { return x.argmax(1); });
  add_op("cumsum", 2, [](const Tensor& x) -> Value { return cumsum(x, 0); });
  add_kernel("gae", 3.5, [](const Tensor& x) {
    return [x, done = x > 2] { return gae(x, x, x, done, done, {.time_dim = 0}).advantage; };
  });
  add_kernel("take_rows", 2, [](const Tensor& x) { return [x, rows = classes_for(x, x.size(0))] { return x[rows]; }; });
  // Few enough rows to be added without a sort, and too many.
  add_gradient("embedding_of_2048", 1, [](const Tensor& x) { return x[classes_for(x, x.size(0)).narrow(0, 0, 2048)]; });
  add_gradient("embedding", 4, [](const Tensor& x) { return x[classes_for(x, x.size(0))]; });
  add_rows();
  add_lists();
}

}  // namespace sheaf::bench
