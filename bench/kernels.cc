// Each family of kernels, as rows by columns. The label gives its bytes a second as a share of a plain copy's.

#include <cmath>

#include "bench/workloads.h"

namespace sheaf::bench {
namespace {

const std::vector<Shape> kernel_sizes = {{4096, 128}, {65536, 256}};

double seconds_to_copy(const Tensor& x) {
  const int rounds = x.device().is_cuda() ? 50 : 2;
  const Tensor target = x.clone();
  synchronize(x.device());
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < rounds; ++i) target.copy_(x);
  synchronize(x.device());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / rounds;
}

/// `make` prepares a step from a matrix. The step must read and write `passes` times as many bytes as that has.
void add_kernel(const std::string& name, double passes,
                const std::function<std::function<Value()>(const Tensor&)>& make) {
  add("kernel_" + name, kernel_sizes, [=](const Run& run) {
    const Tensor x = run.randn(run.size);
    const double copy = seconds_to_copy(x), own = run.measure(make(x));
    run.state.SetLabel(std::to_string(std::lround(100 * passes / 2 * copy / own)) + "% of a copy");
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
  add_kernel("running_norm", 1, [](const Tensor& x) {
    return [x, norm = nn::RunningNorm(x.size(1), {.device = x.device()})] { return norm.update(x), Value(); };
  });
  add_gradient("prod", 2, [](const Tensor& x) { return prod(x, 1); });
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

void add_choices() {
  add_op("sort", 4, [](const Tensor& x) -> Value { return sort(x, 1).values; });
  add_op("topk", 1, [](const Tensor& x) -> Value { return topk(x, 8).values; });
  add_kernel("multinomial", 1, [](const Tensor& x) {
    return [weights = abs(x).flatten()] { return multinomial(weights, 256, {.replacement = true}); };
  });
  add_kernel("nonzero", 1, [](const Tensor& x) { return [mask = x > 2] { return nonzero(mask); }; });
  add_kernel("gather", 4, [](const Tensor& x) {
    return [x, places = randint(x.size(1), x.shape(), {.device = x.device()})] { return gather(x, 1, places); };
  });
  add_kernel("set_at", 2, [](const Tensor& x) {
    const auto buffer = std::make_shared<TensorDict>(TensorDict({{"x", x.clone()}}, {x.size(0)}));
    return [=, batch = TensorDict({{"x", x}}, {x.size(0)}), rows = classes_for(x, x.size(0))] {
      return buffer->set_at(rows, batch), Value();
    };
  });
}

/// The products here are narrow, so that moving the matrix is most of the work.
void add_layers() {
  add_kernel("linear_relu", 1, [](const Tensor& x) {
    const nn::Sequential layer(nn::Linear(8, x.size(1), {.device = x.device()}), nn::ReLU());
    return [layer, in = x.narrow(1, 0, 8).clone()] { return layer(in); };
  });
  const auto add_cell = [&]<class Layer>(const std::string& name, std::type_identity<Layer> /*layer*/) {
    add_kernel(name, 3, [](const Tensor& x) {
      const Layer layer(8, x.size(1) / 8, {.device = x.device()});
      return [layer, in = x.narrow(1, 0, 16).reshape({2, -1, 8})] { return std::get<0>(layer(in)); };
    });
  };
  add_cell("lstm", std::type_identity<nn::LSTM>());
  add_cell("gru", std::type_identity<nn::GRU>());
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
  add_op("cumsum_of_rows", 2, [](const Tensor& x) -> Value { return cumsum(x, 1); });
  add_op("cumprod", 2, [](const Tensor& x) -> Value { return cumprod(x, 0); });
  add_op("prod", 1, [](const Tensor& x) -> Value { return prod(x, 1); });
  add_kernel("gae", 3.5, [](const Tensor& x) {
    return [x, done = x > 2] { return gae(x, x, x, done, done, {.time_dim = 0}).advantage; };
  });
  add_kernel("take_rows", 2, [](const Tensor& x) { return [x, rows = classes_for(x, x.size(0))] { return x[rows]; }; });
  // Few enough rows to be added without a sort, and too many.
  add_gradient("embedding_of_2048", 1, [](const Tensor& x) { return x[classes_for(x, x.size(0)).narrow(0, 0, 2048)]; });
  add_gradient("embedding", 4, [](const Tensor& x) { return x[classes_for(x, x.size(0))]; });
  add_rows();
  add_lists();
  add_choices();
  add_layers();
}

}  // namespace sheaf::bench
