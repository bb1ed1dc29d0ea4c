// Things that would compile and misbehave in the obvious design. Each one that must not compile stands beside its
// correct twin, which shows that it fails for the right reason.

#define None 0L  // As Xlib has it.
#include <sheaf/sheaf.h>

#include <cmath>
#include <iostream>

// As CUB has it.
namespace cuda {
constexpr int answer = 42;
}

using namespace sheaf;

/// Whether the expression compiles for some `x` of this type.
#define COMPILES(Type, ...) std::is_invocable_v<decltype([](auto& x) -> decltype(void(__VA_ARGS__)) {}), Type&>

static_assert(!COMPILES(Tensor, x[0] = x) && COMPILES(Tensor, x[0].copy_(x)));
static_assert(!COMPILES(TensorDict, x["k"] = Tensor()) && COMPILES(TensorDict, x.set("k", Tensor())));
static_assert(!COMPILES(TensorDict, x[0] = x) && COMPILES(TensorDict, x.set_at(0, x)));
static_assert(!COMPILES(TensorDict, x[0].set("k", 1)) && !COMPILES(TensorDict, x.child("c").set("k", 1)));
static_assert(!COMPILES(Value, x["k"] = 1) && !COMPILES(List, x[0] = 1) && COMPILES(List, x.set(0, 1)));
static_assert(!COMPILES(const char*, Keys{{x, x}}) && COMPILES(const char*, Keys{x, x}));
static_assert(!COMPILES(std::nullptr_t, Key(x)) && !COMPILES(int, Device(x)) && COMPILES(int, Device::cuda(x)));
static_assert(!COMPILES(int, List{x, x}) && COMPILES(int, List::of(x, x)));
static_assert(!COMPILES(const TensorDict, std::declval<nn::TensorDictModule>()(x)) &&
              COMPILES(TensorDict, std::declval<nn::TensorDictModule>()(x)));
static_assert(!COMPILES(Tensor, x ? 1 : 0) && COMPILES(Tensor, x.template item<bool>() ? 1 : 0));
static_assert(!COMPILES(Tensor, sheaf::max(x, 0.5)) && COMPILES(Tensor, sheaf::max(x, 0)));
static_assert(!COMPILES(Tensor, x.max(0.5)) && COMPILES(Tensor, x.max(0).values) && COMPILES(Tensor, x.max(x)));
static_assert(!COMPILES(Tensor, x.norm(2)) && COMPILES(Tensor, x.norm({.p = 2})));
static_assert(cuda::answer == 42);

int main() try {
  const std::vector<int> v = {1, 2};
  const nn::Sequential inner{nn::Tanh(), nn::Tanh()};
  const TensorDict td({{"x", arange(2)}}, {2});
  const bool results[] = {
      List::of(List::of(1, 2)).size() == 1 && List{List::of(1, 2)}.size() == 2,
      nn::Sequential{inner}.size() == 2 && nn::Sequential{inner, inner, inner}.size() == 3,
      td[0]["x"].item<int>() == 0,
      zeros({v.size(), 3}).shape() == Shape{2, 3},
      (arange(2) * 2).dtype() == DType::i64,
      Value(1) == 1.0 && Value(1) != 2.0,
      equal(stddev(arange(3.0)), arange(3.0).std()),
      [&] {
        using std::min;
        return min(1, 2) == min(arange(3), ones({3})).max().item<int>();
      }(),
      exp(0.0) + pow(2.0, 3) + abs(-1) == 10,
  };
  int failures = 0;
  for (const bool& holds : results) {
    if (!holds) std::cerr << "check " << &holds - results << " failed\n";
    failures += holds ? 0 : 1;
  }
  return failures;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
