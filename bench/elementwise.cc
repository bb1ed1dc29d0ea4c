#include "bench/workloads.h"

namespace sheaf::bench {

void add_elementwise() {
  // The most that memory can give, and the least that an op can cost.
  add("copy", {{4096, 128}, {65536, 256}}, [](const Run& run) {
    const Tensor x = run.randn(run.size);
    run.measure([&] { return x.clone(); });
    run.count_bytes(8 * x.numel());
  });
  add("add", {{8}, {80}}, [](const Run& run) {
    const Tensor a = run.randn(run.size), b = run.randn(run.size);
    run.measure([&] { return a + b; }, {{"a", a}, {"b", b}});
    run.count_bytes(12 * a.numel());
  });

  add("extractor", {{1, 12}, {10, 12}, {256, 12}, {2560, 12}, {4096, 256}, {40960, 256}, {65536, 512}},
      [](const Run& run) {
        const nn::NormalParamExtractor extract;
        const Tensor x = run.randn(run.size);
        run.measure([&] { return extract(x); }, {{"x", x}});
        // It reads half of the input, and writes as much.
        run.count_bytes(4 * x.numel());
      });
  add("extractor_and_gradient", {{256, 12}, {2560, 12}, {4096, 256}, {40960, 256}}, [](const Run& run) {
    const nn::NormalParamExtractor extract;
    const Tensor x = run.randn(run.size).requires_grad_(), seed = run.randn({run.size[0], run.size[1] / 2});
    const auto step = [&] {
      const auto [loc, scale] = extract(x);
      x.set_grad({});
      backward({loc, scale}, {seed, seed});
      return x.grad();
    };
    run.measure(step, {{"x", x}, {"seed", seed}});
    // Backward reads the raw half and the seed, and writes the whole gradient.
    run.count_bytes(12 * x.numel());
  });
}

}  // namespace sheaf::bench
