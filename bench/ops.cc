// Grows each row of the table of cases to about 500,000 elements, and times it for bench/peers/ops.py. The rows of
// networks.cc follow as they are, and the pattern "network" chooses those.
//
//   time_ops FILE [PATTERN]
//
// For each form of each row, it saves the inputs and results in FILE and prints "name<tab>form<tab>Python". It then
// answers each "forward" or "backward" on its input with a time in seconds, until it reads "next".

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <regex>

#include "bench/networks.h"
#include "tests/ops/cases.h"

namespace sheaf::test {
namespace {

/// Multiplies the axes that have the size `only`, or with 0 all that are longer than 1.
Case grown(Case row, std::int64_t factor, std::int64_t only) {
  const auto grows = [&](std::int64_t size) { return only != 0 ? size == only : size > 1; };
  for (Input& input : row.inputs) {
    for (int axis = 0; axis < input.shape.size() - input.fixed_axes; ++axis)
      input.shape[axis] *= grows(input.shape[axis]) ? factor : 1;
    double scale = input.role == Input::Role::weights ? 1 / std::sqrt(factor) : 1;
    if (input.role == Input::Role::positions && grows(static_cast<std::int64_t>(input.high)))
      scale = static_cast<double>(factor);
    input.low *= scale;
    input.high *= scale;
  }
  return row;
}

/// The first inputs at which a tensor is large enough, or at which the call has become a long loop of ops. None if
/// the call has a size written into it.
Tensors large_inputs(const Case& row, std::int64_t only) try {
  for (std::int64_t factor = 2; factor < 1'000'000; factor += factor / 8 + 1) {
    const Tensors inputs = placed(make_inputs(grown(row, factor, only).inputs), Device(), DType::f32);
    const Profiler profiler;
    const Tensors outputs = flatten(row.call(inputs));
    std::int64_t most = 0, calls = std::ssize(outputs);
    for (const Tensors& part : {inputs, outputs}) {
      for (const Tensor& x : part) most = std::max(most, x.numel());
    }
    for (const Profiler::Row& op : profiler.rows()) calls += op.calls;
    if (most >= 450'000 || calls >= 2000) return inputs;
  }
  return {};
} catch (const Error&) {
  return {};
}

/// The same values, with the last two axes swapped in memory.
Tensor transposed(const Tensor& x) { return x.dim() < 2 ? x : x.transpose(-1, -2).contiguous().transpose(-1, -2); }

/// The best of the calls that fit in 10 ms.
double seconds_of(const std::function<void()>& step) {
  using Clock = std::chrono::steady_clock;
  Clock::duration best = Clock::duration::max();
  for (const auto end = Clock::now() + std::chrono::milliseconds(10); Clock::now() < end;) {
    const auto start = Clock::now();
    step();
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

void serve(const Case& row, const char* form, const Tensors& inputs, const char* file) {
  Tensors leaves, seeds;
  for (const Tensor& x : inputs) leaves.push_back(x.detach().requires_grad_(is_floating_point(x.dtype())));
  const auto with_gradient = [&] {
    for (const Tensor& x : leaves) x.set_grad({});
    Tensors roots = flatten(row.call(leaves));
    std::erase_if(roots, [](const Tensor& y) { return !y.requires_grad(); });
    while (seeds.size() < roots.size()) seeds.push_back(rand_like(roots[seeds.size()]));
    if (!roots.empty()) backward(roots, seeds);
  };
  with_gradient();

  Tensors grads;
  for (const Tensor& x : leaves) grads.push_back(x.grad().defined() ? x.grad() : zeros_like(x));
  TensorDict record;
  for (const auto& [kind, tensors] :
       {std::pair("input", inputs), {"output", flatten(row.call(inputs))}, {"seed", seeds}, {"grad", grads}}) {
    for (int i = 0; const Tensor& x : tensors) record.set(kind + std::to_string(i++), x.clone());
  }
  save(record, file);
  std::cout << row.name << '\t' << form << '\t' << row.python << '\n' << std::flush;
  for (std::string command; std::cin >> command && command != "next";)
    std::cout << (command == "forward" ? seconds_of([&] { row.call(inputs); }) : seconds_of(with_gradient)) << '\n';
}

void serve_each_form(const Case& row, const char* file) {
  const Shape& first = row.inputs[0].shape;
  Tensors even = large_inputs(row, 0);
  if (!even.empty()) serve(row, "even", even, file);
  if (!even.empty() && first.size() > 1 && row.name != "view") {  // It refuses other strides.
    std::ranges::transform(even, even.begin(), transposed);
    serve(row, "transposed", even, file);
  }
  bool is_timed = !even.empty();
  for (const auto& [form, size] : {std::pair("tall", first[0]), {"wide", first.back()}}) {
    const Tensors inputs = first.size() > 1 && size > 0 ? large_inputs(row, size) : Tensors();
    if (!inputs.empty()) serve(row, form, inputs, file);
    is_timed |= !inputs.empty();
  }
  if (!is_timed) std::cerr << "ops: \"" << row.name << "\" is not timed, since it cannot grow\n";
}

}  // namespace
}  // namespace sheaf::test

int main(int argc, char** argv) try {
  using namespace sheaf;
  if (argc < 2) throw Error("usage: time_ops FILE [PATTERN]");
  set_num_threads(1);
  const std::regex pattern(argc > 2 ? argv[2] : "");
  for (const test::Case& row : test::all_cases()) {
    if (!row.python.empty() && std::regex_search(row.name, pattern)) test::serve_each_form(row, argv[1]);
  }
  for (const test::Case& row : test::network_cases()) {
    if (std::regex_search("network " + row.name, pattern))
      test::serve(row, "network", test::placed(test::make_inputs(row.inputs), Device(), DType::f32), argv[1]);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
