// The input is copied into the middle of the result, and then each axis in turn gets its borders from what is there.

#include "core/ops/images/pad.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/autograd/node.h"
#include "core/base/axes.h"
#include "core/ops/checks.h"
#include "core/ops/map.h"
#include "core/ops/tap.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

enum class Filling : std::uint8_t { constant, reflect, replicate, circular };
constexpr std::string_view filling_names[] = {"constant", "reflect", "replicate", "circular"};

struct Borders {
  /// The part of a padded tensor that has no borders on the axes before `end`.
  Tensor inside(Tensor whole, int end) const {
    for (int axis = 0; axis < end; ++axis) {
      if (before[axis] + after[axis] > 0)
        whole = narrow(whole, axis, before[axis], whole.size(axis) - before[axis] - after[axis]);
    }
    return whole;
  }

  /// Calls `visit(border, source)` for both ends of an axis. The later axes have their borders already.
  void for_both_ends(const Tensor& whole, int axis, const auto& visit) const {
    const Tensor part = inside(whole, axis);
    const std::int64_t first = before[axis], end = part.size(axis) - after[axis];
    for (const bool is_start : {true, false}) {
      const std::int64_t count = is_start ? before[axis] : after[axis];
      if (count == 0) continue;
      const Tensor border = narrow(part, axis, is_start ? 0 : end, count);
      if (filling == Filling::reflect) {
        visit(border, narrow(part, axis, is_start ? first + 1 : end - 1 - count, count));
      } else if (filling == Filling::replicate) {
        visit(border, narrow(part, axis, is_start ? first : end - 1, 1));
      } else {
        visit(border,
              filling == Filling::circular ? narrow(part, axis, is_start ? end - count : first, count) : Tensor());
      }
    }
  }

  void fill(const Tensor& result, const Tensor& x, Scalar value) const {
    copy_elements(impl(inside(result, x.dim())), impl(x));
    for (int axis = x.dim() - 1; axis >= 0; --axis) {
      for_both_ends(result, axis, [&](const Tensor& border, const Tensor& source) {
        if (!source.defined()) return fill_elements(impl(border), value);
        copy_elements(impl(border), impl(filling == Filling::reflect ? flip(source, axis) : source));
      });
    }
  }

  Tensor add_to(const Tensor& x, Scalar value) const {
    if (is_tapped())
      return tapped({basic::Pad{before, after, filling_names[static_cast<int>(filling)]}, {x, value}},
                    [&] { return add_to(x, value); });
    Shape shape = x.shape();
    for (int axis = 0; axis < x.dim(); ++axis) shape[axis] += before[axis] + after[axis];
    Tensor result = empty(shape, x.options());
    if (x.device().is_cpu() && x.dim() > 1 && shape[0] == x.size(0) && result.numel() > 0) {
      // A piece at a time, so that it is still in the cache for its borders.
      const std::int64_t step = std::max<std::int64_t>((1 << 16) * shape[0] / result.numel(), 1);
      const Tensor source = detach(x);
      for (std::int64_t first = 0; first < shape[0]; first += step)
        fill(slice(result, 0, {first, first + step}), slice(source, 0, {first, first + step}), value);
    } else {
      fill(result, x, value);
    }
    if (wants_grad(x)) record("pad", result, {x}, Differentiable{[*this](Backward& pass) { fold(pass); }});
    return result;
  }

  /// Adds each border's gradient to that of its source.
  void fold(Backward& pass) const {
    const int rank = pass.grad().dim();
    if (filling == Filling::constant) return pass.give(0, inside(pass.grad(), rank));
    const Tensor total = clone(widened(detach(pass.grad())));
    for (int axis = 0; axis < rank; ++axis) {
      for_both_ends(total, axis, [&](const Tensor& border, const Tensor& source) {
        source.add_(filling == Filling::replicate ? sum(border, axis, {.keepdim = true})
                                                  : (filling == Filling::reflect ? flip(border, axis) : border));
      });
    }
    pass.give_adjoint(0, inside(total, rank), [*this](Backward& /*pass*/, const Tensor& x) { return add_to(x, 0); });
  }

  Filling filling;
  Shape before, after;
};

Filling filling_of(const PaddingOptions& options) {
  const auto& names = filling_names;
  const auto* found = std::ranges::find(names, options.mode);
  if (found == std::end(names))
    fail(R"(pad: the mode must be constant, reflect, replicate or circular, got "{}")", options.mode);
  if (found != names && options.value.as<double>() != 0) fail(R"(pad: the mode "{}" takes no value)", options.mode);
  return static_cast<Filling>(found - names);
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PaddingOptions& options) {
  return pad_by(x, amounts, options);
}

Tensor detail::pad_by(const Tensor& x, std::span<const std::int64_t> amounts, const PaddingOptions& options) {
  const auto refuse = [&](const char* rule) {
    fail(R"(pad: {}, got {} for shape {} in the mode "{}")", rule, std::vector(amounts.begin(), amounts.end()),
         x.shape(), options.mode);
  };
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.dim())
    refuse("needs two amounts for each of the last axes");
  require_fits("pad", options.value, x.dtype());
  Borders borders = {filling_of(options), {}, {}};
  const auto amount = [&](int axis, int end) {
    const std::size_t place = 2 * static_cast<std::size_t>(x.dim() - 1 - axis) + static_cast<std::size_t>(end);
    if (place < amounts.size() && (amounts[place] < -x.size(axis) || amounts[place] > INT32_MAX))
      refuse("an amount is out of range");
    return place < amounts.size() ? amounts[place] : 0;
  };
  // As in PyTorch, a mirror sees what the other end loses, and the other modes do not.
  const bool cuts_last = borders.filling == Filling::reflect || borders.filling == Filling::replicate;
  const auto cut = [&](Tensor whole) {
    for (int axis = 0; axis < x.dim(); ++axis) {
      const std::int64_t start = std::max<std::int64_t>(-amount(axis, 0), 0),
                         lost = start + std::max<std::int64_t>(-amount(axis, 1), 0);
      if (lost > whole.size(axis)) refuse("more is cut from an axis than it has");
      if (lost > 0) whole = narrow(whole, axis, start, whole.size(axis) - lost);
    }
    return whole;
  };
  const Tensor kept = cuts_last ? x : cut(x);
  for (int axis = 0; axis < x.dim(); ++axis) {
    borders.before.push_back(std::max<std::int64_t>(amount(axis, 0), 0));
    borders.after.push_back(std::max<std::int64_t>(amount(axis, 1), 0));
    const std::int64_t widest = std::max(borders.before.back(), borders.after.back()), size = kept.size(axis);
    if (widest == 0) continue;
    if (borders.filling == Filling::reflect && widest >= size) refuse("an amount must be under its axis's size");
    if (borders.filling == Filling::circular && widest > size) refuse("an amount must be at most its axis's size");
    if (borders.filling == Filling::replicate && size == 0) refuse("an empty axis has no edge to repeat");
  }
  const Tensor result = borders.add_to(kept, options.value);
  return cuts_last ? contiguous(cut(result)) : result;
}

}  // namespace sheaf
