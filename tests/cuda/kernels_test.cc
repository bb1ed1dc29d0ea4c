// Every kernel against the CPU back end, on the sizes and layouts at which it changes path.

#include <sheaf/sheaf.h>

#include <cmath>
#include <cstdlib>

#include "core/jobs/submit.h"
#include "core/kernels/scalar_functors.h"
#include "core/ops/fused/fused.h"
#include "core/ops/map_batch.h"
#include "core/ops/rows.h"
#include "cuda/gpu_state.h"
#include "tests/cuda/on_gpu.h"

namespace sheaf::test {
namespace {

using namespace detail;
using enum DType;
using Tensors = std::vector<Tensor>;

constexpr DType reals[] = {f16, bf16, f32, f64}, all_types[] = {boolean, u8, i32, i64, f16, bf16, f32, f64};
constexpr Tolerance exact = {0, 0};

/// For the halves, one unit in the last place: two correct f32 results can round apart.
Tolerance rounding_of(DType dtype) {
  if (dtype == f64) return {1e-12, 1e-13};
  return {dtype == f16 ? 0x1p-10 : (dtype == bf16 ? 0x1p-7 : 1e-5), 2e-6};
}

/// Eighths from -2 to 2, or whole numbers up to 16. Every type holds them exactly, and there are zeros and ties.
Tensor numbers(const Shape& shape, DType dtype) {
  if (dtype == boolean || dtype == u8) return randint(dtype == u8 ? 17 : 2, shape).to(dtype);
  return is_floating_point(dtype) ? (randint(-16, 17, shape) / 8).to(dtype) : randint(-16, 17, shape).to(dtype);
}

Loop loop_over(const Tensors& operands) {
  Loop loop(operands[0].device(), operands[0].shape());
  for (const Tensor& operand : operands) operand.defined() ? impl(operand).add_to(loop) : loop.add(Scalar(0.0));
  loop.simplify();
  return loop;
}

class Kernels : public OnGpu {
 protected:
  Kernels() { manual_seed(0); }

  /// More items than the grid has threads, with an odd tail. The kit asks for fewer under its slowest tool.
  static std::int64_t many() {
    const bool are_few_enough = std::getenv("SHEAF_TEST_FEW_BLOCKS") != nullptr;  // NOLINT(concurrency-mt-unsafe)
    return (are_few_enough ? 64 : cu::Gpu::of(device()).most_blocks()) * 256 + 77;
  }

  static testing::AssertionResult agree(const Tensors& inputs, Tolerance tolerance,
                                        const std::function<Tensor(const Tensors&)>& compute) {
    Tensors on_gpu;
    for (const Tensor& input : inputs) on_gpu.push_back(input.to(device()));
    const Tensor actual = compute(on_gpu);
    return is_close(actual, compute(inputs), tolerance);
  }
};

#define SHEAF_OP(Functor, name) MapOp::name,
constexpr MapOp map_ops[] = {SHEAF_MAP_OPS(SHEAF_OP)};
#undef SHEAF_OP

TEST_F(Kernels, EveryFunctorOnEveryPath) {
  for (const MapOp op : map_ops) {
    const MapTraits& row = traits_of(op);
    for (const DType dtype : {f16, bf16, f32, f64, i64}) {
      if (dtype == i64 && row.domain == Domain::real) continue;
      for (const std::int64_t size : {64, 67}) {
        Tensors inputs;
        for (int i = 0; i < row.inputs; ++i) inputs.push_back(numbers({size}, dtype));
        const auto apply = [&](Tensors operands) {
          const Device where = operands[0].device();
          operands.insert(operands.begin(), empty({size}, {row.domain == Domain::test ? boolean : dtype, where}));
          submit(Map{op, compute_type(dtype), loop_over(operands)});
          return operands[0];
        };
        EXPECT_TRUE(agree(inputs, dtype == i64 ? exact : rounding_of(dtype), apply))
            << row.name << ' ' << dtype << ' ' << size;
      }
    }
  }
}

TEST_F(Kernels, MapsOfEverySizeAndAlignment) {
  for (const DType dtype : {f16, f32, i32}) {
    for (const std::int64_t size : std::vector<std::int64_t>{0, 1, 7, 8, 257, 8 * many(), 8 * many() + 5}) {
      for (const int offset : {0, 1}) {
        const Tensors inputs = {numbers({size + 1}, dtype), numbers({size}, dtype)};
        EXPECT_TRUE(agree(inputs, exact, [&](auto& x) { return x[0].narrow(0, offset, size) * x[1] + 2; })) << size;
        EXPECT_TRUE(agree(inputs, exact, [&](auto& x) { return x[0].narrow(0, offset, size).clone(); })) << size;
      }
    }
  }
}

TEST_F(Kernels, MapsOverRowsBroadcastsAndMixedTypes) {
  const Tensors inputs = {numbers({6, 24}, f32), numbers({24}, f32), numbers({6, 1}, f32), numbers({6, 18}, f32)};
  const std::function<Tensor(const Tensors&)> cases[] = {
      [](auto& x) { return x[0] + x[1]; },
      [](auto& x) { return x[0] * x[2]; },
      [](auto& x) { return x[0] > x[2]; },
      [](auto& x) { return x[0].narrow(1, 4, 16) - x[3].narrow(1, 0, 16); },
      [](auto& x) { return x[0].narrow(1, 8, 8).mul_(x[2]); },
      [](auto& x) {
        return x[0].view({2, 3, 4, 6}).permute({3, 0, 2, 1}) + 1;
      },
      [](auto& x) { return x[0].to(f16) + x[1].to(f64); },
      [](auto& x) { return where(x[0] > 0, x[1], x[2]); },
  };
  for (const auto& compute : cases) EXPECT_TRUE(agree(inputs, exact, compute)) << &compute - cases;
}

TEST_F(Kernels, ConversionsBetweenAllTypes) {
  for (const DType from : all_types) {
    const Tensor x = tensor({0., -0., 1., 2.7, -3.5, 255., 1e-7, 65519., 65520., 1e30, std::nan("")}).to(from);
    for (const DType to : all_types) {
      EXPECT_TRUE(agree({x}, exact, [&](auto& in) { return in[0].to(to); })) << from << " to " << to;
    }
  }
}

TEST_F(Kernels, Arange) { EXPECT_TRUE(is_close(arange(many(), here(i64)), arange(many()), exact)); }

TEST_F(Kernels, ReductionsOverRowsColumnsAndChunks) {
  const Shape shapes[] = {{1, 1, 1},    {300, 3, 1},  {5, 100, 1},    {17, 1100, 1}, {1, 20001, 1},
                          {2, 300, 35}, {1, 9000, 2}, {1, 2, many()}, {1, 40000, 1}, {2, 1100, 36}};
  for (const Shape& shape : shapes) {
    for (const DType dtype : {f32, f64, i32}) {
      const Tensors x = {numbers(shape, dtype)};
      EXPECT_TRUE(agree(x, exact, [](auto& in) { return in[0].sum(1); })) << shape << dtype;
      EXPECT_TRUE(agree(x, exact, [](auto& in) { return (in[0] - 20).amax(1); })) << shape << dtype;
      EXPECT_TRUE(agree(x, exact, [](auto& in) { return in[0].argmin(1); })) << shape << dtype;
    }
  }
}

TEST_F(Kernels, EveryFoldOfEveryType) {
  for (int op = 0; op <= static_cast<int>(ReduceOp::argmin); ++op) {
    const auto fold = static_cast<ReduceOp>(op);
    for (const DType dtype : all_types) {
      for (const std::int64_t length : {5, 1500}) {
        const DType result = fold >= ReduceOp::argmax ? i64 : compute_type(dtype);
        const auto run = [&](const Tensors& in) {
          const Device where = in[0].device();
          Tensor out = empty({2}, {result, where});
          submit(Reduce{fold, where, address_of(in[0]), dtype, address_of(out), result, 2, length, 1});
          return out;
        };
        EXPECT_TRUE(agree({numbers({2, length}, dtype)}, exact, run)) << op << ' ' << dtype << ' ' << length;
      }
    }
  }
}

TEST_F(Kernels, ReductionsKeepInfinityAndNan) {
  const Tensor x = full({2, 9000}, -INFINITY, here());
  x[{1, 8500}].fill_(NAN);
  x[{1, 8700}].fill_(NAN);
  EXPECT_TRUE(has_values(x.amax(1), {-INFINITY, NAN}));
  EXPECT_TRUE(has_values(x.argmax(1), {0, 8500}));
  EXPECT_TRUE(has_values(full({70000}, 60000, here(f16)).mean(), {60000}));
}

TEST_F(Kernels, ProductsInEveryLayout) {
  for (const DType dtype : reals) {
    const Tensors x = {numbers({2, 5, 8}, dtype), numbers({2, 8, 3}, dtype), numbers({7}, dtype)};
    const std::function<Tensor(const Tensors&)> cases[] = {
        [](auto& in) { return matmul(in[0], in[1]); },
        [](auto& in) { return matmul(in[1].transpose(1, 2), in[0].transpose(1, 2)); },
        [](auto& in) { return matmul(in[0][1], in[1][1]); },
        [](auto& in) { return matmul(in[0].narrow(2, 0, 0), in[1].narrow(1, 0, 0)); },
        [](auto& in) { return linear(in[0], in[1][1].t(), in[2].narrow(0, 1, 3)); },
        [](auto& in) { return linear(in[0][0].narrow(1, 1, 7), in[0][1].narrow(1, 1, 7), in[2].narrow(0, 0, 5)); },
    };
    for (const auto& compute : cases) EXPECT_TRUE(agree(x, exact, compute)) << dtype << ' ' << &compute - cases;
  }
}

TEST_F(Kernels, IndexedReadsWritesAndSums) {
  for (const DType dtype : all_types) {
    const std::int64_t count = dtype == f32 ? many() : 40;
    const Tensors x = {numbers({9, 3}, dtype), randint(-9, 9, {count}), randint(3, {count}).to(i32),
                       numbers({count, 3}, dtype), randperm(9)};
    const std::function<Tensor(const Tensors&)> cases[] = {
        [](auto& in) { return in[0][in[1]]; },
        [](auto& in) {
          return in[0][{in[1], in[2]}];
        },
        [](auto& in) { return in[0].clone().index_put_({in[4]}, in[3].narrow(0, 1, 9)); },
        [](auto& in) { return in[0].clone().index_put_({in[1]}, in[3], true); },
        [](auto& in) {
          return in[0].clone().t().index_put_({in[2], in[1]}, in[3].select(1, 1), true);
        },
    };
    for (const auto& compute : cases) EXPECT_TRUE(agree(x, exact, compute)) << dtype << ' ' << &compute - cases;
  }
}

TEST_F(Kernels, IndexedSumsRoundAsTheCpuDoes) {
  // Without a sort, with several warps for a slice, and with a sort.
  for (const Shape& shape : {Shape{500, 3}, {70, 45}, {3100, 3}}) {
    for (const DType dtype : all_types) {
      if (shape[0] == 500 && dtype != f32) continue;
      const Tensor terms = is_floating_point(dtype) ? randn(shape).to(dtype) : numbers(shape, dtype);
      EXPECT_TRUE(agree(
          {randint(4, {shape[0]}), terms}, exact,
          [&](auto& in) {
            return zeros({shape[0] * 17, shape[1]}, in[1].options()).index_put_({in[0]}, in[1], true).narrow(0, 0, 4);
          }))
          << shape << dtype;
    }
  }
}

TEST_F(Kernels, SortAndNonzero) {
  const Tensor special = tensor({0.F, NAN, -0.F, INFINITY, -NAN, -INFINITY, 0.F, -1.F});
  for (const Tensor& x : {special, special.to(f64), numbers({1}, f32), numbers({5, 33}, i64), numbers({many()}, f16)}) {
    for (const bool descending : {false, true}) {
      EXPECT_TRUE(agree({x}, exact, [&](auto& in) { return argsort(in[0], -1, {descending}); })) << x.shape();
    }
    EXPECT_TRUE(agree({x}, exact, [](auto& in) { return nonzero(in[0]); })) << x.shape();
  }
}

TEST_F(Kernels, RandomStreamsMatchAndAdvance) {
  const Generator on_cpu(7), on_gpu(7, device());
  for (const std::int64_t size : std::vector<std::int64_t>{0, 1, 7, 4 * many() + 1}) {
    for (const DType dtype : reals) {
      const RandomOptions cpu = {.dtype = dtype, .generator = on_cpu}, gpu = {.dtype = dtype, .generator = on_gpu};
      EXPECT_TRUE(is_close(rand({size}, gpu), rand({size}, cpu), exact)) << dtype << size;
      EXPECT_TRUE(is_close(randn({size}, gpu), randn({size}, cpu), rounding_of(dtype))) << dtype << size;
    }
    EXPECT_TRUE(
        equal(randint(-5, 99, {size}, {.generator = on_gpu}).cpu(), randint(-5, 99, {size}, {.generator = on_cpu})));
  }
  EXPECT_TRUE(equal(on_gpu.get_state(), on_cpu.get_state()));
}

/// The input's gradient, and then the scale. `in` holds the input and the gradients of its halves.
Tensor extract(const ScaleRule& rule, const Tensors& in) {
  const std::int64_t right = in[0].size(-1) / 2, left = in[0].size(-1) - right;
  const Tensor raw = in[0].narrow(-1, left, right), scale = empty_like(raw), gradient = empty_like(in[0]);
  if (right > 0) submit(ExtractScale{rule, loop_over({scale, raw})});
  submit(ExtractScaleGrad{raw.device(), rule, loop_over({gradient.narrow(-1, 0, left), in[1]}),
                          loop_over({gradient.narrow(-1, left, right), raw, in[2]})});
  return cat({gradient, scale}, -1);
}

TEST_F(Kernels, ExtractorWithEveryMappingAndType) {
  for (int mapping = 0; mapping <= static_cast<int>(ScaleMapping::identity); ++mapping) {
    const ScaleRule rule = {static_cast<ScaleMapping>(mapping), 0.3, 0.01, 0.4};
    for (const DType dtype : reals) {
      for (const std::int64_t width : {1, 2, 7, 32}) {
        const Tensors x = {numbers({2, 3, width}, dtype), numbers({2, 3, width - width / 2}, dtype),
                           numbers({2, 3, width / 2}, dtype)};
        EXPECT_TRUE(agree(x, rounding_of(dtype), [&](auto& in) { return extract(rule, in); }))
            << mapping << ' ' << dtype << ' ' << width;
      }
    }
  }
}

TEST_F(Kernels, ExtractorOnViewsAndAbsentGradients) {
  const ScaleRule rule = {ScaleMapping::softplus, 0.3, 0.01, 0.4};
  const Tensors x = {numbers({many(), 12}, f32), numbers({many(), 4}, f32), numbers({}, f32)};
  x[0][{1, 7}].fill_(NAN);
  const std::function<Tensors(const Tensors&)> cases[] = {
      [](auto& in) {
        return Tensors{in[0].narrow(1, 0, 8), {}, in[1]};
      },
      [](auto& in) {
        return Tensors{in[0].narrow(1, 4, 8), in[2], {}};
      },
      [](auto& in) {
        return Tensors{in[0].narrow(1, 1, 8), in[1], in[2]};
      },
      [](auto& in) {
        return Tensors{in[0].narrow(0, 0, 8).view({8, 3, 4}).permute({2, 1, 0}), {}, in[2]};
      },
  };
  for (const auto& view : cases) {
    EXPECT_TRUE(agree(x, rounding_of(f32), [&](auto& in) { return extract(rule, view(in)); })) << &view - cases;
  }
}

TEST_F(Kernels, EveryFunctorWithSeveralResults) {
  const auto check = [](const char* name, FusedOp op, int outputs, int inputs) {
    for (const DType dtype : {f32, f64}) {
      const auto apply = [&](const Tensors& in) {
        Tensor results = empty({outputs, 67}, in[0].options());
        Tensors operands = results.unbind();
        for (const Tensor& input : in[0].unbind(1)) operands.push_back(input);
        submit(Fused{op, outputs, compute_type(dtype), loop_over(operands)});
        return results;
      };
      // From 0.25 to 0.75, which suits a scale and a squashed action alike.
      EXPECT_TRUE(agree({numbers({67, inputs}, dtype) / 8 + 0.5}, rounding_of(dtype), apply)) << name << ' ' << dtype;
    }
  };
#define SHEAF_CHECK(Functor, name) \
  check(#name, FusedOp::name, scalar_math::Functor::outputs, scalar_math::Functor::inputs);
  SHEAF_FUSED_OPS(SHEAF_CHECK)
#undef SHEAF_CHECK
}

TEST_F(Kernels, ScansOfManyLinesAndOfFew) {
  const Shape shape = {many(), 3};
  for (const DType dtype : {f32, f64, i64}) {
    EXPECT_TRUE(agree({numbers(shape, dtype)}, exact, [](auto& in) { return cumsum(in[0], 1); })) << dtype;
  }
  const auto estimate = [](const Tensors& in) {
    const auto [advantage, target] = gae(in[0], in[1], in[0] - in[1], in[2], in[2] & (in[0] > 0), {0.5, 0.75, 1});
    return cat({advantage, target});
  };
  for (const DType dtype : reals) {
    const Tensors x = {numbers(shape, dtype), numbers(shape, dtype), numbers(shape, boolean)};
    EXPECT_TRUE(agree(x, exact, estimate)) << dtype;
    // Few lines go in segments. Episodes end both within those and hardly ever.
    for (const int episode : {5, 500}) {
      const Tensors few = {numbers({2, 301, 3}, dtype), numbers({2, 301, 3}, dtype),
                           randint(episode, {2, 301, 3}) == 0};
      EXPECT_TRUE(agree(few, rounding_of(dtype), estimate)) << dtype;
    }
  }
  for (const DType dtype : {f32, f64, i64}) {
    const Tensor terms = numbers({2, 301, 3}, dtype),
                 factors = where(terms > 0, 2, is_floating_point(dtype) ? Scalar(-0.5) : Scalar(-1)).to(dtype);
    EXPECT_TRUE(agree({terms, factors}, exact, [](auto& in) {
      return cat({cumsum(in[0], 1), cumprod(in[1], 1)});
    })) << dtype;
  }
}

TEST_F(Kernels, ProductsAlongAnAxis) {
  for (const DType dtype : {f32, f64, i64}) {
    const Tensor terms = numbers({3, 9000, 2}, dtype);
    const Tensor factors =
        where(terms == 0, 2, where(terms == 1, is_floating_point(dtype) ? Scalar(0.5) : Scalar(1), -1)).to(dtype);
    const auto products = [](const Tensors& in) { return cat({prod(in[0], 1).flatten(), prod(in[0], 2).flatten()}); };
    EXPECT_TRUE(agree({factors}, exact, products)) << dtype;
  }
  EXPECT_TRUE(agree({numbers({300, 5}, f32)}, exact, [](auto& in) {
    const Tensor x = in[0].detach().requires_grad_();
    return grad({prod(x, 1).sum()}, {x})[0];
  }));
}

TEST_F(Kernels, ChoosingAndPlacingRows) {
  const Tensors x = {numbers({70, 33}, f32), randperm(70)};
  const std::function<Tensor(const Tensors&)> cases[] = {
      [](auto& in) { return topk(in[0], 5).indices; },
      [](auto& in) {
        return flip(in[0], {0, 1});
      },
      [](auto& in) {
        return multinomial(abs(in[0]), 9, {.replacement = true, .generator = Generator(1, in[0].device())});
      },
      [](auto& in) {
        TensorDict buffer({{"x", zeros_like(in[0])}}, {70});
        buffer.set_at(in[1], TensorDict({{"x", in[0]}}, {70}));
        return buffer["x"];
      },
  };
  for (const auto& compute : cases) EXPECT_TRUE(agree(x, exact, compute)) << &compute - cases;
}

TEST_F(Kernels, DivisorsAreExact) {
  // Each axis of a transposed view is a divisor, and so is the length of a sorted row.
  for (const std::int64_t size : {1, 2, 3, 7, 255, 256, 257, 641}) {
    const Tensors x = {arange(size * 15).view({size, 3, 5})};
    EXPECT_TRUE(agree(x, exact, [](auto& in) { return in[0].permute({1, 2, 0}) + 1; })) << size;
  }
}

/// A row op's results and gradients, end to end.
Tensor with_gradients(Tensors in, const std::function<Tensor(const Tensors&)>& op) {
  for (Tensor& x : in) x = x.detach().requires_grad_(is_floating_point(x.dtype()));
  const Tensor y = op(in);
  y.backward(cos(arange(y.numel(), {f64, y.device()})).view(y.shape()).to(y.dtype()));
  Tensors parts = {y.detach().flatten()};
  for (const Tensor& x : in) {
    if (x.grad().defined()) parts.push_back(x.grad().flatten());
  }
  return cat(parts);
}

/// Each takes logits, a weight for each of their columns, and a class for each row.
const std::function<Tensor(const Tensors&)> row_ops[] = {
    [](auto& in) { return softmax(in[0], -1); },
    [](auto& in) { return log_softmax(in[0], -1); },
    [](auto& in) { return logsumexp(in[0], -1); },
    [](auto& in) { return in[0].std(-1, {.correction = 0}); },
    [](auto& in) { return layer_norm(in[0], in[1], in[1], 1e-5); },
    [](auto& in) { return layer_norm(in[0], in[1], {}, 1e-5, false); },
    [](auto& in) { return group_norm(in[0].unsqueeze(0), 1, in[0].select(1, 0).detach(), {}, 1e-5).squeeze(0); },
    [](auto& in) { return nn::cross_entropy(in[0], in[2], {nn::Reduction::none}); },
    [](auto& in) { return dist::Categorical(in[0]).sample_with_log_prob({.noise = (in[2] % 7 + 0.37) / 7}).log_prob; },
};

// One thread, part of a warp, a warp and a block for a row; and last, the definitions in ordinary ops.
TEST_F(Kernels, RowsOfEveryLength) {
  for (const Shape& shape : {Shape{300, 3}, {37, 12}, {5, 50}, {3, 260}, {2, 2052}, {2, 2051}, {2, 8196}, {1, 32772}}) {
    for (const DType dtype : {bf16, f32, f64}) {
      if (shape[1] > 300 && dtype != f32) continue;
      const Tensors x = {numbers(shape, dtype), numbers({shape[1]}, dtype), randint(shape[1], {shape[0]})};
      const Tolerance tolerance = {rounding_of(dtype).relative, dtype == bf16 ? 0x1p-7 : (dtype == f32 ? 2e-5 : 1e-12)};
      for (const auto& op : row_ops) {
        for (const bool is_transposed : {false, true}) {
          const auto compute = [&](Tensors in) {
            if (is_transposed) in[0] = in[0].t().contiguous().t();
            return with_gradients(in, op);
          };
          EXPECT_TRUE(agree(x, tolerance, compute)) << shape << dtype << ' ' << &op - row_ops << ' ' << is_transposed;
        }
      }
    }
  }
}

// Only an image of many millions of elements is cut into rows by itself.
TEST_F(Kernels, PatchesOfSomeRowsAddToAnImage) {
  const Windows rows = {Divisor(9), Divisor(2), Divisor(2), 3, -3, 1};
  const Windows columns = {Divisor(4), Divisor(3), Divisor(1), 2, 0, 1};
  EXPECT_TRUE(agree({numbers({1, 2, 9, 4}, f32), numbers({2, 3, 2, 1, 2, 3}, f32)}, rounding_of(f32), [&](auto& in) {
    const Tensor image = in[0].clone();
    submit(Patches{image.device(), f32, address_of(image), address_of(in[1]), 1, 2, rows, columns, true, true});
    return image;
  }));
}

TEST_F(Kernels, ListsOverTablesOfEverySize) {
  for (const DType dtype : reals) {
    for (const std::size_t count : {3, dtype == f32 ? 620 : 40}) {
      // They lie end to end, so that some are aligned and some are not.
      std::vector<std::int64_t> sizes(count, 3);
      sizes[0] = 4099;
      sizes[1] = 2050;
      const auto total = static_cast<std::int64_t>(4099 + 2050 + 3 * (count - 2));
      const Tensors x = {numbers({total}, dtype), numbers({total}, dtype), scalar(0.25, {f64})};
      EXPECT_TRUE(agree(x, rounding_of(dtype),
                        [&](auto& in) {
                          const Tensor result = in[0].clone();
                          const Tensors targets = split_with_sizes(result, sizes),
                                        ends = split_with_sizes(in[1], sizes);
                          MapBatch batch("lerp_", MapOp::lerp);
                          for (std::size_t i = 0; i < count; ++i) batch.write(targets[i], {targets[i], ends[i], in[2]});
                          batch.flush();
                          const auto [norm, factor] = norm_of_all(ends, 3, compute_type(dtype));
                          return cat({result.to(f64), stack({norm, factor}).to(f64)});
                        }))
          << dtype << count;
    }
  }
}

/// Two steps on parameters that lie end to end, so that some are aligned and some are not.
Tensor adam_steps(const Tensors& in, const std::vector<std::int64_t>& sizes) {
  const Device where = in[0].device();
  const DType dtype = in[0].dtype();
  const Tensor parameters = in[0].clone(), lr = scalar(0.25, {f64, where}), scratch = zeros({}, {i64, where});
  const Tensor exp_avg = zeros_like(parameters, {compute_type(dtype)}), exp_avg_sq = exp_avg.clone();
  const Tensor steps = arange(static_cast<std::int64_t>(sizes.size()), {i64, where});
  std::vector<AdamSlot> slots;
  for (std::int64_t at = 0; const std::int64_t size : sizes) {
    slots.push_back({impl(parameters).address(at), impl(in[1]).address(at), impl(exp_avg).address(at),
                     impl(exp_avg_sq).address(at), impl(steps).address(std::ssize(slots)), size});
    at += size;
  }
  for (const bool decoupled : {false, true}) {
    submit(Adam{where, dtype, {0.5, 0.75, 1e-3, 0.125, decoupled}, slots, address_of(lr), address_of(scratch)});
  }
  return cat({parameters.to(f64), exp_avg.to(f64), exp_avg_sq.to(f64), steps.to(f64), scratch.to(f64).view({1})});
}

TEST_F(Kernels, AdamOverTablesOfEverySize) {
  for (const DType dtype : reals) {
    for (const std::size_t count : {3, dtype == f32 ? 620 : 40}) {
      std::vector<std::int64_t> sizes(count, 3);
      sizes[0] = 4099;
      sizes[1] = 2050;
      const auto total = static_cast<std::int64_t>(4099 + 2050 + 3 * (count - 2));
      const Tensors x = {numbers({total}, dtype) + 4, numbers({total}, dtype) + 3};
      EXPECT_TRUE(agree(x, rounding_of(dtype), [&](auto& in) { return adam_steps(in, sizes); })) << dtype << count;
    }
  }
}

// A kernel takes its 128-bit path only if every operand allows it. So each operand in turn is the only one that does
// not, and a missing check shows as a misaligned access.
class Misaligned : public Kernels {
 protected:
  /// Each input is a matrix whose rows are whole packs. `work` gets copies of them, and changes them in place.
  static void expect_agreement(const Tensors& inputs, Tolerance tolerance, const std::function<void(Tensors&)>& work) {
    for (std::size_t odd = 0; odd < inputs.size(); ++odd) {
      // Either its start is off by one element, or its rows are one element further apart.
      for (const auto& [start, gap] : {std::pair(1, 0), std::pair(0, 1)}) {
        const auto compute = [&, start = start, gap = gap](Tensors in) {
          for (std::size_t i = 0; i < in.size(); ++i) {
            const std::int64_t rows = in[i].size(0), width = in[i].size(1), step = width + (i == odd ? gap : 0);
            const Tensor memory = zeros({rows * step + 1}, in[i].options());
            in[i] =
                memory.narrow(0, i == odd ? start : 0, rows * step).view({rows, step}).narrow(1, 0, width).copy_(in[i]);
          }
          work(in);
          for (Tensor& x : in) x = x.to(f64);
          return cat(in);
        };
        EXPECT_TRUE(agree(inputs, tolerance, compute)) << inputs[0].dtype() << ", operand " << odd << ", gap " << gap;
      }
    }
  }

  static Tensors matrices(int count, DType dtype, std::int64_t rows = 3) {
    return (numbers({count, rows, 16}, dtype) + 3).unbind();
  }
};

TEST_F(Misaligned, Map) {
  for (const DType dtype : {f16, bf16, f32}) {
    expect_agreement(matrices(5, dtype), rounding_of(dtype), [](Tensors& x) {
      submit(Map{MapOp::normal_loc_grad, f32, loop_over(x)});
    });
    Tensors compared = matrices(3, dtype);
    compared[0] = compared[0].to(boolean);
    expect_agreement(compared, exact, [](Tensors& x) { submit(Map{MapOp::lt, f32, loop_over(x)}); });
  }
}

TEST_F(Misaligned, Extractor) {
  const ScaleRule rule = {ScaleMapping::softplus, 0.3, 0.01, 0.4};
  for (const DType dtype : reals) {
    expect_agreement(matrices(2, dtype), rounding_of(dtype), [&](Tensors& x) {
      submit(ExtractScale{rule, loop_over(x)});
    });
    expect_agreement(matrices(5, dtype), rounding_of(dtype), [&](Tensors& x) {
      submit(ExtractScaleGrad{x[0].device(), rule, loop_over({x[0], x[1]}), loop_over({x[2], x[3], x[4]})});
    });
  }
}

TEST_F(Misaligned, Adam) {
  for (const DType dtype : reals) {
    Tensors arrays = matrices(4, dtype, 1);
    for (Tensor& moment : std::span(arrays).subspan(2)) moment = moment.to(compute_type(dtype));
    expect_agreement(arrays, rounding_of(dtype), [&](Tensors& x) {
      const Device where = x[0].device();
      const Tensor lr = scalar(0.25, {f64, where}), steps = zeros({}, {i64, where}), scratch = zeros_like(steps);
      const AdamSlot slot = {address_of(x[0]), address_of(x[1]),  address_of(x[2]),
                             address_of(x[3]), address_of(steps), 16};
      submit(Adam{where, dtype, {0.5, 0.75, 1e-3, 0.125, false}, {&slot, 1}, address_of(lr), address_of(scratch)});
    });
  }
}

TEST_F(Misaligned, Rows) {
  for (const DType dtype : {f16, bf16, f32}) {
    expect_agreement(matrices(5, dtype), rounding_of(dtype), [](Tensors& x) {
      run_rows({RowOp::layer_norm, 1, f32}, {x[0], x[1], {}}, {x[2], x[3], x[4], 1e-5, true});
    });
  }
}

TEST_F(Misaligned, ListsAndReductions) {
  for (const DType dtype : reals) {
    expect_agreement(matrices(4, dtype, 1), rounding_of(dtype), [](Tensors& x) {
      MapBatch batch("test", MapOp::mul_add);
      batch.write(x[0], {x[1], x[2], x[3]});
      batch.flush();
      x[1].copy_(norm_of_all({&x[2], 1}, 1, f64).first);
      x[2].copy_(x[3].sum() + x[3].view({4, 4}).amax(0).sum());
    });
  }
}

TEST_F(Misaligned, RowCopies) {
  // An odd f32 leaves units of four bytes, and an odd u8 leaves single bytes.
  for (const DType dtype : {u8, f32}) {
    for (const std::int64_t width : {16, 15}) {
      expect_agreement(numbers({2, 3, 16}, dtype).unbind(), exact, [&](Tensors& x) {
        const auto size = static_cast<std::int64_t>(element_size(dtype));
        const RowCopy copy = {address_of(x[0]), address_of(x[1]), x[0].strides()[0] * size, x[1].strides()[0] * size, 3,
                              width * size};
        submit(RowCopies{"test", x[0].device(), {&copy, 1}, {}, 0});
      });
    }
  }
}

TEST_F(Misaligned, ProductWithBias) {
  for (const DType dtype : reals) {
    Tensors operands = numbers({4, 16, 16}, dtype).unbind();
    expect_agreement(operands, exact, [&](Tensors& x) {
      const auto matrix = [](const Tensor& m) { return Matrix{address_of(m), false, m.strides()[0], 0}; };
      submit(Gemm{x[0].device(), dtype, 1, 16, 16, 16, matrix(x[0]), matrix(x[1]), address_of(x[2]), address_of(x[3])});
    });
  }
}

}  // namespace
}  // namespace sheaf::test
