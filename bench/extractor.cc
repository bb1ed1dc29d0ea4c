#include "bench/workloads.h"

namespace sheaf::bench {

void add_extractor(Device device) {
  for (const Shape& shape : {Shape{1, 12}, Shape{256, 12}, Shape{4096, 256}, Shape{65536, 512}}) {
    add("extractor", shape, device, [=](benchmark::State& state) {
      const nn::NormalParamExtractor extract;
      const Tensor x = randn(shape, {.device = device});
      measure(state, device, [&] { benchmark::DoNotOptimize(extract(x)); });
      // It reads half of the input, and writes as much.
      state.SetBytesProcessed(state.iterations() * x.numel() * 4);
    });
  }
  for (const Shape& shape : {Shape{256, 12}, Shape{4096, 256}}) {
    add("extractor_and_gradient", shape, device, [=](benchmark::State& state) {
      const nn::NormalParamExtractor extract;
      const Tensor x = randn(shape, {.device = device, .requires_grad = true});
      const Tensor seed = randn({shape[0], shape[1] / 2}, {.device = device});
      measure(state, device, [&] {
        const auto [loc, scale] = extract(x);
        x.set_grad({});
        backward({loc, scale}, {seed, seed});
      });
    });
  }
  // The least that an op can cost, and the most that memory can give.
  add("add", {8}, device, [=](benchmark::State& state) {
    const Tensor a = randn({8}, {.device = device}), b = randn_like(a);
    measure(state, device, [&] { benchmark::DoNotOptimize(a + b); });
  });
  add("copy", {65536, 256}, device, [=](benchmark::State& state) {
    const Tensor x = randn({65536, 256}, {.device = device});
    measure(state, device, [&] { benchmark::DoNotOptimize(x.clone()); });
    state.SetBytesProcessed(state.iterations() * x.numel() * 8);
  });
}

}  // namespace sheaf::bench
