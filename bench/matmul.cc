// Linear layers, as rows by outputs by inputs. The largest is the ceiling for all that counts FLOPs.

#include "bench/workloads.h"

namespace sheaf::bench {

void add_matmul() {
  const std::vector<Shape> sizes = {{1, 64, 64},     {4, 64, 64},     {64, 64, 17},     {64, 64, 64},
                                    {256, 64, 3},    {256, 64, 64},   {256, 2, 64},     {256, 12, 256},
                                    {128, 128, 128}, {256, 256, 256}, {4096, 256, 256}, {1024, 1024, 1024}};
  add("linear", sizes, [](const Run& run) {
    const Tensor x = run.randn({run.size[0], run.size[2]}), weight = run.randn({run.size[1], run.size[2]}),
                 bias = run.randn({run.size[1]});
    run.measure([&] { return linear(x, weight, bias); });
    run.count_flops(2 * run.size.numel());
  });
  add("linear_and_gradient", sizes, [](const Run& run) {
    const Tensor x = run.randn({run.size[0], run.size[2]}).requires_grad_(),
                 seed = run.randn({run.size[0], run.size[1]});
    const nn::Linear layer(run.size[2], run.size[1], {.device = run.device});
    run.measure([&] {
      for (const Tensor& leaf : {x, Tensor(layer.weight), Tensor(layer.bias)}) leaf.set_grad({});
      layer(x).backward(seed);
      return x.grad();
    });
    run.count_flops(6 * run.size.numel());
  });
}

}  // namespace sheaf::bench
