// Times the rows of networks.cc for bench/peers/ops.py, and then each row of the table of cases, grown to about 500,000
// elements. The pattern chooses among their names and their forms.
//
//   time_ops DEVICE FILE PATTERN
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

/// The best of the calls that fit in 10 ms. On a GPU they come ten at a time, so that the wait is a small part.
double seconds_of(Device device, const std::function<void()>& step) {
  using Clock = std::chrono::steady_clock;
  const int calls = device.is_cuda() ? 10 : 1;
  Clock::duration best = Clock::duration::max();
  for (const auto end = Clock::now() + std::chrono::milliseconds(10); Clock::now() < end;) {
    const auto start = Clock::now();
    for (int i = 0; i < calls; ++i) step();
    if (device.is_cuda()) synchronize(device);
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count() / calls;
}

struct Request {
  bool wants(const Case& row, const char* form) const {
    return std::regex_search(row.name, pattern) || std::regex_search(form, pattern);
  }

  Device device;
  const char* file;
  std::regex pattern;
};

void serve(const Request& request, const Case& row, std::string_view form, Tensors inputs) {
  inputs = placed(inputs, request.device, DType::f32);
  if (form == "transposed") std::ranges::transform(inputs, inputs.begin(), transposed);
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
  save(record, request.file);
  std::cout << row.name << '\t' << form << '\t' << row.python << '\n' << std::flush;
  const std::function<void()> forward = [&] { row.call(inputs); };
  for (std::string command; std::cin >> command && command != "next";)
    std::cout << seconds_of(request.device, command == "forward" ? forward : with_gradient) << '\n';
}

void serve_each_form(const Request& request, const Case& row) {
  const Shape& first = row.inputs[0].shape;
  const bool has_rows = first.size() > 1;
  const struct {
    const char* name;
    bool applies;
    std::int64_t only;
  } forms[] = {{"even", true, 0},
               {"transposed", has_rows && row.name != "view", 0},  // It refuses other strides.
               {"tall", has_rows && first[0] > 0, has_rows ? first[0] : 0},
               {"wide", has_rows && first.back() > 0, has_rows ? first.back() : 0}};
  bool is_wanted = false, is_timed = false;
  for (const auto& form : forms) {
    if (!form.applies || !request.wants(row, form.name)) continue;
    const Tensors inputs = large_inputs(row, form.only);
    if (!inputs.empty()) serve(request, row, form.name, inputs);
    is_wanted = true, is_timed |= !inputs.empty();
  }
  if (is_wanted && !is_timed) std::cerr << "ops: \"" << row.name << "\" is not timed, since it cannot grow\n";
}

}  // namespace
}  // namespace sheaf::test

int main(int argc, char** argv) try {
  using namespace sheaf;
  if (argc != 4) throw Error("usage: time_ops DEVICE FILE PATTERN");
  set_num_threads(1);
  const test::Request request = {Device(argv[1]), argv[2], std::regex(argv[3])};
  for (const test::Case& row : test::network_cases()) {
    if (request.wants(row, "network")) test::serve(request, row, "network", test::make_inputs(row.inputs));
  }
  for (const test::Case& row : test::all_cases()) {
    if (!row.python.empty()) test::serve_each_form(request, row);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
