#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "tests/programs/program.h"

namespace sheaf::test {
namespace {

std::string line_for(const std::string& name, const Tensor& x) {
  return fmt::format("{} {} {} {}", name, to_string(x.dtype()), to_string(x.shape()),
                     fmt::join(x.to_vector<double>(), " "));
}

/// Word by word, since one number has several spellings.
bool is_same_line(const std::string& a, const std::string& b) {
  std::istringstream first(a), second(b);
  for (std::string x, y; first >> x, second >> y, first || second;) {
    if (!first || !second) return false;
    if (x == y) continue;
    char *x_end = nullptr, *y_end = nullptr;
    const double u = std::strtod(x.c_str(), &x_end), v = std::strtod(y.c_str(), &y_end);
    if (*x_end != 0 || *y_end != 0 || !(u == v || (std::isnan(u) && std::isnan(v)))) return false;
  }
  return true;
}

/// Also takes out of `program` the steps that both refuse, or that are excused.
std::string difference(Program& program, const Judge& one, const Judge& other, const Excuse& excuse) {
  while (true) {
    const Verdict a = one(program), b = other(program);
    Program kept;
    bool have_parted = false;
    for (std::size_t i = 0; i < program.size(); ++i) {
      const std::string &first = a.refusals[i], &second = b.refusals[i];
      if (have_parted || (first.empty() && second.empty())) {
        kept.push_back(program[i]);
      } else if (first.empty() || second.empty()) {
        if (!excuse || !excuse(first, second))
          return fmt::format("only one refuses {} with: {}{}", program[i].cpp, first, second);
        have_parted = true;
      }
    }
    if (kept.size() < program.size()) {
      program = std::move(kept);
      continue;
    }
    const auto [x, y] = std::ranges::mismatch(a.values, b.values, is_same_line);
    if (x == a.values.end() && y == b.values.end()) return {};
    return fmt::format("one has: {}\n// the other: {}", x != a.values.end() ? *x : "no more",
                       y != b.values.end() ? *y : "no more");
  }
}

}  // namespace

Judge sheaf_on(Device device) {
  return [device](const Program& program) {
    Variables variables = {device};
    Verdict verdict;
    for (const Step& step : program) {
      std::string& refusal = verdict.refusals.emplace_back();
      try {
        step.run(variables);
        synchronize(device);
      } catch (const Error& error) {
        refusal = error.what();
      }
    }
    for (const auto& [number, x] : variables.x) {
      verdict.values.push_back(line_for(fmt::format("x{}", number), x));
      if (x.grad().defined()) verdict.values.push_back(line_for(fmt::format("x{}.grad", number), x.grad()));
    }
    for (const Item& item : variables.td.items({.include_nested = true, .leaves_only = true}))
      verdict.values.push_back(line_for("td/" + item.key, item.value));
    std::ranges::sort(verdict.values);
    return verdict;
  };
}

std::string shrunk_difference(const Program& program, const Judge& one, const Judge& other, const Excuse& excuse) {
  Program least = program;
  std::string found = difference(least, one, other, excuse);
  if (found.empty()) return found;
  for (std::size_t size = 0; size != least.size();) {
    size = least.size();
    // A step that uses what is taken out is refused by both, and so goes too.
    for (std::size_t i = size; i-- > 0;) {
      if (i >= least.size()) continue;
      Program fewer = least;
      fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
      if (std::string still = difference(fewer, one, other, excuse); !still.empty()) {
        least = std::move(fewer);
        found = std::move(still);
      }
    }
  }
  std::string text = "TensorDict td({}, {2});\n";
  for (const Step& step : least) text += step.cpp + "\n";
  return text + "// " + found + "\n";
}

}  // namespace sheaf::test
