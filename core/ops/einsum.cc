// Each pair of operands meets in one batched product, or in one multiplication if they share nothing to sum.

#include <algorithm>
#include <array>
#include <string>

#include "core/base/axes.h"
#include "core/ops/autocast.h"
#include "core/ops/checks.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

bool has_label(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

/// A tensor with a label for each axis. Those that an ellipsis stands for are digits, and the last of them is '0'.
struct Labelled {
  int axis_of(char label) const { return static_cast<int>(labels.find(label)); }

  /// The labels here that pass a test.
  std::string those(const auto& test) const {
    std::string found;
    std::ranges::copy_if(labels, std::back_inserter(found), test);
    return found;
  }

  Shape sizes_of(std::string_view chosen) const {
    Shape sizes;
    for (const char label : chosen) sizes.push_back(has_label(labels, label) ? tensor.size(axis_of(label)) : 1);
    return sizes;
  }

  /// With its axes in this order, and one of size 1 for each label that it lacks.
  Tensor arranged(std::string_view order) const {
    Shape axes;
    for (const char label : order) {
      if (has_label(labels, label)) axes.push_back(axis_of(label));
    }
    return view(permute(tensor, axes), sizes_of(order));
  }

  void take_diagonals(std::string_view equation) {
    for (std::size_t first = 0; first < labels.size();) {
      const char label = labels[first];
      const std::size_t second = labels.find(label, first + 1);
      if (second == std::string::npos) {
        ++first;
        continue;
      }
      if (tensor.size(static_cast<int>(first)) != tensor.size(static_cast<int>(second)))
        fail(R"(einsum: in "{}", {} names axes of two sizes in shape {})", equation, label, tensor.shape());
      tensor = diagonal(tensor, 0, static_cast<int>(first), static_cast<int>(second));
      labels.erase(second, 1).erase(first, 1).push_back(label);
    }
  }

  void sum_all_but(std::string_view wanted) {
    Shape axes;
    for (const char label : those([&](char own) { return !has_label(wanted, own); })) axes.push_back(axis_of(label));
    if (!axes.empty()) tensor = sum(tensor, axes);
    labels = those([&](char own) { return has_label(wanted, own); });
  }

  Tensor tensor;
  std::string labels;
};

/// Sums over the labels that are not `wanted`.
Labelled contract(Labelled a, Labelled b, const std::string& wanted) {
  a.sum_all_but(wanted + b.labels);
  b.sum_all_but(wanted + a.labels);
  const std::string batch = a.those([&](char x) { return has_label(b.labels, x) && has_label(wanted, x); }),
                    summed = a.those([&](char x) { return !has_label(wanted, x); }),
                    rows = a.those([&](char x) { return !has_label(b.labels, x); }),
                    columns = b.those([&](char x) { return !has_label(a.labels, x); }), kept = batch + rows + columns;
  const std::int64_t m = a.sizes_of(rows).numel(), n = b.sizes_of(columns).numel();
  // Products of integers, and dot products, do not suit a matrix product.
  if (summed.empty() || m * n == 1 || !is_floating_point(a.tensor.dtype())) {
    const bool is_dot = !summed.empty() && is_floating_point(a.tensor.dtype());
    const Tensor left = is_dot ? to(a.tensor, promote_types(a.tensor.dtype(), DType::f32)) : a.tensor;
    Labelled product = {Labelled{left, a.labels}.arranged(kept + summed) * b.arranged(kept + summed), kept + summed};
    product.sum_all_but(kept);
    return {is_dot ? to(product.tensor, a.tensor.dtype()) : product.tensor, kept};
  }
  const Shape front = a.sizes_of(batch);
  const std::int64_t k = a.sizes_of(summed).numel();
  const Tensor product = matmul(reshape(a.arranged(batch + rows + summed), joined(front, {m, k})),
                                reshape(b.arranged(batch + summed + columns), joined(front, {k, n})));
  return {view(product, joined(joined(front, a.sizes_of(rows)), b.sizes_of(columns))), kept};
}

class Equation {
 public:
  Equation(std::string_view text, const std::vector<Tensor>& operands) : text_(text) {
    std::string plain;
    std::ranges::copy_if(text, std::back_inserter(plain), [](char x) { return x != ' '; });
    const std::size_t arrow = plain.find("->");
    std::string_view rest = std::string_view(plain).substr(0, arrow);
    const auto count = std::ranges::count(rest, ',') + 1;
    if (count != std::ssize(operands))
      refuse(fmt::format("has {} operands, but {} were given", count, operands.size()));
    for (const Tensor& x : operands) {
      const std::string_view own = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(own.size() + 1, rest.size()));
      terms.push_back({x, labels_of(own, std::max(x.dim() - static_cast<int>(own.size()) + 3, 0))});
      if (std::ssize(terms.back().labels) != x.dim())
        refuse(fmt::format(R"(gives "{}" to an operand of shape {})", own, x.shape()));
      all_ += terms.back().labels;
    }
    const auto unnamed = static_cast<int>(
        std::ranges::count_if(std::string_view("01234567"), [&](char x) { return has_label(all_, x); }));
    output = arrow != std::string::npos ? labels_of(plain.substr(arrow + 2), unnamed)
                                        : labels_of("...", unnamed) + single_letters();
    for (const char label : output) {
      if (!has_label(all_, label) || std::ranges::count(output, label) > 1)
        refuse(fmt::format("has {} in its output, where each label is an operand's and comes once", label));
    }
    for (Labelled& term : terms) term.take_diagonals(text);
    drop_broadcast_axes();
  }

  std::vector<Labelled> terms;
  std::string output;

 private:
  [[noreturn]] void refuse(const std::string& fault) const { fail(R"(einsum: the equation "{}" {})", text_, fault); }

  std::string labels_of(std::string_view given, int unnamed) const {
    std::string labels(given);
    const std::size_t dots = labels.find("...");
    if (dots != std::string::npos) labels.erase(dots, 3);
    const auto is_letter = [](char x) { return (x >= 'a' && x <= 'z') || (x >= 'A' && x <= 'Z'); };
    if (!std::ranges::all_of(labels, is_letter))
      refuse("may hold only letters, commas, one -> and a ... for each operand");
    for (int i = 0; dots != std::string::npos && i < unnamed; ++i) labels.insert(dots, 1, static_cast<char>('0' + i));
    return labels;
  }

  /// The output where none is given.
  std::string single_letters() const {
    std::string letters;
    std::ranges::copy_if(all_, std::back_inserter(letters),
                         [&](char x) { return x > '9' && std::ranges::count(all_, x) == 1; });
    std::ranges::sort(letters);
    return letters;
  }

  /// An axis of size 1 has no part in a label that is of another size elsewhere.
  void drop_broadcast_axes() {
    std::array<std::int64_t, 128> sizes{};
    sizes.fill(1);
    for (const auto& [x, labels] : terms) {
      for (int axis = 0; const unsigned char label : labels) {
        const std::int64_t own = x.size(axis++);
        if (own != 1 && sizes[label] != 1 && own != sizes[label])
          refuse(fmt::format("has sizes of {} and {} for {}", sizes[label], own,
                             label > '9' ? std::string(1, static_cast<char>(label)) : "..."));
        if (own != 1) sizes[label] = own;
      }
    }
    for (Labelled& term : terms) {
      for (int axis = term.tensor.dim() - 1; axis >= 0; --axis) {
        const auto place = static_cast<std::size_t>(axis);
        if (term.tensor.size(axis) == sizes[static_cast<unsigned char>(term.labels[place])]) continue;
        term.tensor = squeeze(term.tensor, axis);
        term.labels.erase(place, 1);
      }
    }
  }

  std::string_view text_;
  /// Of all operands, with repeats.
  std::string all_;
};

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  std::vector<Tensor> factors;
  DType dtype = DType::boolean;
  for (const Tensor& x : operands) {
    require_same_device("einsum", impl(operands[0]), impl(x));
    dtype = promote_types(dtype, factors.emplace_back(lowered(x)).dtype());
  }
  for (Tensor& x : factors) x = to(x, dtype);
  const Autocast off(DType::f32);
  const Equation parsed(equation, factors);
  Labelled total = parsed.terms[0];
  for (std::size_t i = 1; i < factors.size(); ++i) {
    std::string wanted = parsed.output;
    for (std::size_t later = i + 1; later < factors.size(); ++later) wanted += parsed.terms[later].labels;
    total = contract(total, parsed.terms[i], wanted);
  }
  total.sum_all_but(parsed.output);
  const Tensor result = total.arranged(parsed.output);
  // As in PyTorch, one operand that is only rearranged gives a view.
  return factors.size() == 1 ? result : contiguous(result);
}

}  // namespace sheaf
