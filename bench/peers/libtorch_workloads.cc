// The workloads in LibTorch. Usage: libtorch_workloads NAME RECORD RESULTS SECONDS.
//
// Reads the inputs that sheaf recorded, saves the second call's results, and prints the microseconds of a call. sheaf
// serves here only to read and write those files.

#include <malloc.h>
#include <sheaf/files.h>
#include <sheaf/ops.h>
#include <torch/torch.h>

#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <numbers>

namespace {

using torch::Tensor;
using Results = std::array<Tensor, 3>;

std::pair<Tensor, Tensor> extract(const Tensor& x) {
  static const double bias = std::log(std::expm1(0.99));
  const auto halves = x.chunk(2, -1);
  return {halves[0], (torch::softplus(halves[1] + bias) + 0.01).clamp_min(1e-4)};
}

struct Policy {
  explicit Policy(const std::function<Tensor(const std::string&)>& input) {
    for (const char* name : {"0.weight", "0.bias", "2.weight", "2.bias", "4.weight", "4.bias"})
      weights.push_back(input(name).requires_grad_());
  }

  std::pair<Tensor, Tensor> operator()(const Tensor& obs) const {
    const Tensor hidden =
        torch::linear(torch::linear(obs, weights[0], weights[1]).tanh(), weights[2], weights[3]).tanh();
    return extract(torch::linear(hidden, weights[4], weights[5]));
  }

  std::vector<Tensor> weights;
};

std::function<Results()> make_step(const std::string& name, const sheaf::TensorDict& inputs) {
  const auto input = [&](const std::string& key) {
    const sheaf::Tensor x = inputs[key];
    const sheaf::Shape shape = x.shape();
    return torch::from_blob(x.mutable_data<float>(), {shape.begin(), shape.end()}).clone();
  };
  if (name == "add") return [a = input("a"), b = input("b")] { return Results{a + b}; };
  if (name == "extractor") {
    return [x = input("x")] {
      auto [loc, scale] = extract(x);
      return Results{std::move(loc), std::move(scale)};
    };
  }
  if (name == "extractor_and_gradient") {
    return [x = input("x").requires_grad_(), seed = input("seed")] {
      const auto [loc, scale] = extract(x);
      x.mutable_grad().reset();
      torch::autograd::backward({loc, scale}, {seed, seed});
      return Results{x.grad()};
    };
  }
  const Policy policy(input);
  if (name == "act") {
    return [policy, obs = input("obs")] {
      const c10::InferenceMode no_grad;
      auto [loc, scale] = policy(obs);
      Tensor action = torch::addcmul(loc, scale, torch::randn_like(loc));
      return Results{std::move(loc), std::move(scale), std::move(action)};
    };
  }
  return [policy, obs = input("obs"), action = input("action"),
          adam = std::make_shared<torch::optim::Adam>(policy.weights)] {
    const auto [loc, scale] = policy(obs);
    const Tensor loss =
        (0.5 * ((action - loc) / scale).square() + scale.log()).mean() + 0.5 * std::log(2 * std::numbers::pi);
    adam->zero_grad();
    loss.backward();
    adam->step();
    return Results{loss};
  };
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  // Or glibc would hand freed blocks back at once, and charge LibTorch for page faults at random.
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  torch::set_num_threads(1);
  const auto step = make_step(argv[1], sheaf::load(argv[2]).child("inputs"));

  step();
  sheaf::TensorDict results;
  for (const Tensor& result : step()) {
    if (!result.defined()) break;
    const Tensor packed = result.contiguous();
    const std::span values(packed.data_ptr<float>(), static_cast<std::size_t>(packed.numel()));
    results.set(std::to_string(results.keys().size()), sheaf::tensor(values).view(packed.sizes().vec()));
  }
  sheaf::save(results, argv[3]);

  for (std::int64_t calls = 1;; calls *= 2) {
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < calls; ++i) step();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (elapsed.count() < std::stod(argv[4])) continue;
    std::printf("%f\n", 1e6 * elapsed.count() / static_cast<double>(calls));
    return 0;
  }
}
