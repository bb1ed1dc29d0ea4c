#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "core/base/fail.h"
#include "sheaf/autograd.h"
#include "sheaf/ops.h"

namespace sheaf {
namespace {

constexpr std::int64_t most_shown = 1000;
constexpr std::int64_t edge = 3;
constexpr std::size_t line_width = 80;

/// One style for all elements, chosen from the finite ones, so that the columns line up.
std::vector<std::string> format_reals(const std::vector<double>& values) {
  double largest = 0, smallest = INFINITY;
  bool all_whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    largest = std::max(largest, std::abs(value));
    smallest = std::min(smallest, std::abs(value));
    all_whole = all_whole && value == std::rint(value);
  }
  const bool scientific = largest >= 1e8 || smallest < 1e-4 || (!all_whole && largest / smallest > 1e3);
  std::vector<std::string> words;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      words.emplace_back(std::isnan(value) ? "nan" : (value > 0 ? "inf" : "-inf"));
    } else if (scientific) {
      words.push_back(fmt::format("{:.4e}", value));
    } else {
      words.push_back(all_whole ? fmt::format("{:.0f}.", value) : fmt::format("{:.4f}", value));
    }
  }
  return words;
}

std::vector<std::string> format_elements(const Tensor& x) {
  if (is_floating_point(x.dtype())) return format_reals(x.to_vector<double>());
  std::vector<std::string> words;
  for (const std::int64_t value : x.to_vector<std::int64_t>()) {
    words.push_back(x.dtype() == DType::boolean ? (value != 0 ? "true" : "false") : std::to_string(value));
  }
  return words;
}

class Printer {
 public:
  explicit Printer(const Tensor& x) : full_(x.shape()) {
    Tensor shown = x;
    for (int axis = 0; x.numel() > most_shown && axis < x.dim(); ++axis) {
      if (full_[axis] > 2 * edge) shown = cat({shown.narrow(axis, 0, edge), shown.narrow(axis, -edge, edge)}, axis);
    }
    shown_ = shown.shape();
    words_ = format_elements(shown);
    for (const std::string& word : words_) width_ = std::max(width_, word.size());
  }

  /// Appends the next block of elements, which starts at `axis`.
  void print(std::string& text, int axis, std::size_t indent) {
    if (axis == shown_.size()) {
      text += fmt::format("{:>{}}", words_[next_++], width_);
      return;
    }
    text += '[';
    for (std::int64_t i = 0; i < shown_[axis]; ++i) {
      if (i == edge && shown_[axis] != full_[axis]) {
        separate(text, axis, indent + 1);
        text += "...";
      }
      if (i > 0) separate(text, axis, indent + 1);
      print(text, axis + 1, indent + 1);
    }
    text += ']';
  }

 private:
  void separate(std::string& text, int axis, std::size_t indent) const {
    const std::size_t column = text.size() - (text.rfind('\n') + 1);
    auto breaks = static_cast<std::size_t>(shown_.size() - 1 - axis);
    if (breaks == 0 && column + width_ + 3 > line_width) breaks = 1;
    text += breaks == 0 ? ", " : "," + std::string(breaks, '\n') + std::string(indent, ' ');
  }

  Shape full_, shown_;
  std::vector<std::string> words_;
  std::size_t next_ = 0, width_ = 0;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const NoGrad no_grad;
  std::string text = "tensor(";
  if (tensor.numel() == 0) {
    text += fmt::format("[], shape={}", tensor.shape());
  } else {
    Printer(tensor).print(text, 0, text.size());
  }
  if (tensor.dtype() != DType::f32) text += fmt::format(", dtype={}", tensor.dtype());
  if (tensor.device() != Device()) text += fmt::format(", device={}", tensor.device());
  if (tensor.requires_grad()) text += ", requires_grad=true";
  return text + ")";
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }

}  // namespace sheaf
