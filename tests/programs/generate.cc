#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <random>

#include "tests/programs/program.h"

namespace sheaf::test {
namespace {

/// What a form may name. `a` and `b` are variables, `i` and `j` axes of `a`, `k` is 0 or 1, and `n` is a number.
/// `at` indexes `a`, and `p` has positions along `i`.
struct Names {
  Tensor a, b;
  int i, j, k;
  Scalar n;
  DType t;
  Shape s;
  std::vector<Index> at;
  Tensor p;
  std::string key, other_key;
  Device device;
  TensorDict& td;
};

struct Form {
  const char *cpp, *python;
  /// Undefined for a statement.
  Tensor (*run)(const Names&);
  bool gives_value;
};

#define WITH_NAMES [[maybe_unused]] const auto& [a, b, i, j, k, n, t, s, at, p, key, other_key, device, td] = names
#define GIVES(python, ...)                                                                       \
  {                                                                                              \
#__VA_ARGS__, python, [](const Names& names) -> Tensor { WITH_NAMES; return __VA_ARGS__; }, true \
  }
#define DOES(python, ...)                                                                             \
  {                                                                                                   \
#__VA_ARGS__, python, [](const Names& names) -> Tensor { WITH_NAMES; __VA_ARGS__; return {}; }, false \
  }

// In the Python, `new` is a contiguous copy. PyTorch's results may keep their inputs' order in memory, and its writes
// do not read the old values. tools/check_programs.py has the other helpers.
const Form sources[] = {
    GIVES("((torch.arange(math.prod(s)) * 4 + k) % 7 - 2).view(s).to(t)",
          ((arange(Shape(s).numel()) * 4 + k) % 7 - 2).view(s).to(device, t)),
    GIVES("((torch.arange(math.prod(s)) * 3 + k) % 5 - 1.5).view(s).clone().requires_grad_()",
          ((arange(Shape(s).numel()) * 3 + k) % 5 - 1.5).view(s).to(device).requires_grad_()),
    GIVES("torch.tensor(k + 1).to(t)", scalar(k + 1).to(t)),
};

const Form forms[] = {
    // Views
    GIVES("a.transpose(i, j)", a.transpose(i, j)),
    GIVES("a.reshape(-1)", a.reshape({-1})),
    GIVES("a.unsqueeze(i)", a.unsqueeze(i)),
    GIVES("a.squeeze(i)", a.squeeze(i)),
    GIVES("a.select(i, k)", a.select(i, k)),
    GIVES("a.narrow(i, k, 1)", a.narrow(i, k, 1)),
    GIVES("a.expand(s)", a.expand(s)),
    GIVES("a.chunk(2, i)[-1]", a.chunk(2, i).back()),
    GIVES("a.contiguous()", a.contiguous()),
    GIVES("a.detach()", a.detach()),
    GIVES("new(a)", a.clone()),
    // Indexing
    GIVES("read(a, at)", index(a, std::vector<Index>(at))),
    GIVES("read(a, at) * 2", index(a, std::vector<Index>(at)) * 2),
    GIVES("new(a[a > 0])", a[a > 0]),
    GIVES("new(a.gather(i, p))", a.gather(i, p)),
    GIVES("new(a.index_select(i, p.flatten()))", a.index_select(i, p.flatten())),
    GIVES("new(a.flip(i))", flip(a, i)),
    GIVES("new(a.sort(dim=i, stable=True).values)", sort(a, i).values),
    GIVES("new(a.detach().topk(1, i).values)", topk(a.detach(), 1, i).values),
    GIVES("new(torch.cat([a, b], i))", cat({a, b}, i)),
    GIVES("new(torch.stack([a, b], i))", stack({a, b}, i)),
    // Promotion
    GIVES("new(a + b)", a + b),
    GIVES("new(a - b)", a - b),
    GIVES("new(a * b)", a* b),
    GIVES("new(a * n)", a* n),
    GIVES("new(n - a)", n - a),
    GIVES("new(a / 2)", a / 2),
    GIVES("new(a % n)", a % n),
    GIVES("new(a.detach() // n)", floor_divide(a.detach(), n)),
    GIVES("new(a < b)", a < b),
    GIVES("new(a >= n)", a >= n),
    GIVES("new(a == b)", a == b),
    GIVES("new(a.maximum(b))", maximum(a, b)),
    GIVES("new(a.abs())", abs(a)),
    GIVES("new(torch.where(a > 0, b, n))", where(a > 0, b, n)),
    GIVES("new(a.abs().to(t))", abs(a).to(t)),
    GIVES("new(a.sum(i))", a.sum(i)),
    GIVES("new(a.amax(i))", a.amax(i)),
    GIVES("new(a.max(i).values)", max(a, i).values),
    GIVES("new(a.prod(i))", prod(a, i)),
    GIVES("new(a.cumsum(i))", cumsum(a, i)),
    // Writes
    DOES("a.add_(new(b))", a.add_(b)),
    DOES("a.mul_(new(b))", a.mul_(b)),
    DOES("a.sub_(n)", a.sub_(n)),
    DOES("a.add_(new(a.transpose(i, j)))", a.add_(a.transpose(i, j))),
    DOES("a.copy_(new(b))", a.copy_(b)),
    DOES("a.fill_(k)", a.fill_(k)),
    DOES("a.masked_fill_(b > 0, k)", a.masked_fill_(b > 0, k)),
    DOES("put(a, at, k)", a.index_put_(at, k)),
    DOES("put(a, at, new(b))", a.index_put_(at, b)),
    DOES("put(a, at, b.sum())", a.index_put_(at, b.sum())),
    DOES("put(a, at, read(a, at) + b.sum().to(a.dtype))", a.index_put_(at, b.sum(), true)),
    DOES("a.scatter_(i, p, new(b))", a.scatter_(i, p, b)),
    DOES("a.scatter_add_(i, p, new(a))", a.scatter_add_(i, p, a)),
    GIVES("put(new(a), at, read(a, at) * 2)", a.clone().index_put_(at, index(a, std::vector<Index>(at)) * 2)),
    // TensorDicts
    DOES("td.set(key, new(a))", td.set(key, a.clone())),
    DOES("td.update({key: new(a)})", td.update({{key, a.clone()}})),
    DOES("td.pop(key)", td.erase(key)),
    DOES("td.rename_key_(key, other_key)", td.rename_key_(key, other_key)),
    DOES("td = td.exclude(key)", td = td.exclude({key})),
    DOES("td = td.select(key, other_key)", td = td.select({key, other_key})),
    DOES("td = td[[1, 0]].apply(new)", td = td[tensor({1, 0})]),
    DOES("td.update_({key: new(td[other_key]), other_key: new(td[key])})",
         td.update_({{key, td[other_key]}, {other_key, td[key]}})),
    DOES("td[k] = td[1 - k].clone()", td.set_at(k, td[1 - k])),
    DOES("td.mul_(new(a.flatten()[0]))", td.mul_(a.flatten()[0])),
    GIVES("td[key]", td[key]),
};

const Form two_entries =
    DOES("td.set(key, new(a)).set(other_key, new(a * 2))", td.set(key, a.clone()).set(other_key, a * 2));

const Form last_step =
    DOES("weigh(a).backward()", (a.flatten() * (arange(a.numel()).to(a.device()) % 3 - 0.5)).sum().backward());

/// Draws steps, and runs each on the CPU to know the shapes for the next.
class Author {
 public:
  explicit Author(std::uint64_t seed) : bits_(seed) {
    for (int rank = below(4); rank > 0; --rank)
      base_.push_back(base_.empty() && below(3) > 0 ? 2 : (below(12) == 0 ? 0 : 1 + below(3)));
  }

  Program write() {
    for (int i = 0; i < 4; ++i) add(sources[i == 0 ? 1 : below(3)]);
    add(two_entries), add(two_entries);
    // A few refused steps stay, since the other judge may take them.
    while (program_.size() < 24) add(forms[below(std::size(forms))], below(8) == 0);
    for (int attempt = 0; attempt < 8 && !add(last_step); ++attempt) continue;
    return program_;
  }

 private:
  /// By name: the C++, and the Python.
  using Spellings = std::map<std::string, std::pair<std::string, std::string>>;

  /// Distributions differ between standard libraries, and the bits do not.
  int below(std::int64_t count) { return static_cast<int>(bits_() % static_cast<std::uint64_t>(count)); }

  int any_variable() {
    const auto count = std::ssize(state_.x);
    return count == 0 ? 0 : std::next(state_.x.begin(), below(2) == 0 ? below(count) : count - 1)->first;
  }

  /// Positions in [0, size) that do not repeat, since of two writes to one place either may win.
  std::vector<std::int64_t> any_positions(std::int64_t size, std::int64_t count) {
    std::vector<std::int64_t> positions;
    for (std::int64_t i = 0, first = below(9); i < count; ++i)
      positions.push_back((first + i) % std::max<std::int64_t>(size, 1));
    return positions;
  }

  std::vector<Index> any_index(const Shape& shape, Spellings& spellings) {
    std::vector<Index> at;
    std::vector<std::string> cpp, python;
    const auto push = [&](const Index& index, const std::string& in_cpp, const std::string& in_python) {
      at.push_back(index), cpp.push_back(in_cpp), python.push_back(in_python);
    };
    const int skipped = below(4) == 0 ? below(shape.size() + 1) : 0;
    if (skipped > 0) push(ellipsis, "ellipsis", "...");
    for (int axis = skipped; axis < shape.size(); ++axis) {
      const std::int64_t size = shape[axis], position = below(2 * std::max<std::int64_t>(size, 1)) - size;
      const auto positions = any_positions(size, std::min<std::int64_t>(size, 2));
      const int start = below(5) - 2, step = 1 + below(2);
      if (below(6) == 0) push(none, "none", "None");
      switch (below(7)) {
        case 0: push(position, std::to_string(position), std::to_string(position)); break;
        case 1:
          push(scalar(position), fmt::format("scalar({})", position), fmt::format("torch.tensor({})", position));
          break;
        case 2:
          push(tensor(positions), fmt::format("tensor(std::vector<int>{{{}}})", fmt::join(positions, ", ")),
               fmt::format("torch.tensor({}).long()", positions));
          break;
        case 3:
          push(arange(size) != start, fmt::format("arange({}) != {}", size, start),
               fmt::format("torch.arange({}) != {}", size, start));
          break;
        case 4:
          push(Slice(start, none, step), fmt::format("Slice({}, none, {})", start, step),
               fmt::format("slice({}, None, {})", start, step));
          break;
        default: push(Slice(), "Slice()", "slice(None)");
      }
    }
    spellings["at"] = {fmt::format("{{{}}}", fmt::join(cpp, ", ")),
                       fmt::format("tuple([{}])", fmt::join(python, ", "))};
    return at;
  }

  static std::string spelled(std::string_view form, const Spellings& spellings, bool is_cpp) {
    std::string text;
    for (std::size_t i = 0, end = 0; i < form.size(); i = end) {
      while (end < form.size() && (std::isalnum(form[end]) != 0 || form[end] == '_')) ++end;
      end = std::max(end, i + 1);
      const std::string word(form.substr(i, end - i));
      const auto found = spellings.find(word);
      text += found == spellings.end() ? word : (is_cpp ? found->second.first : found->second.second);
    }
    return text;
  }

  /// False if the step is refused.
  bool add(const Form& form, bool stays_if_refused = false) {
    constexpr std::pair<DType, const char*> types[] = {
        {DType::boolean, "bool"}, {DType::u8, "uint8"},  {DType::i32, "int32"}, {DType::i64, "int64"},
        {DType::f16, "half"},     {DType::f32, "float"}, {DType::f64, "double"}};
    const char* keys[] = {"u", "v", "next/w"};
    const int a = any_variable(), b = any_variable(), result = static_cast<int>(program_.size());
    const Shape shape = state_.x.empty() ? Shape() : state_.x[a].shape();
    const int axes = std::max(shape.size(), 1), i = below(2 * axes) - axes, j = below(2 * axes) - axes, k = below(2);
    const Scalar n = std::array<Scalar, 5>{2, -2, 3, 0.5, 300}[static_cast<std::size_t>(below(5))];
    const auto [t, type_name] = types[below(std::size(types))];
    const std::vector<std::int64_t> s(base_.begin() + (below(3) == 0 ? below(base_.size() + 1) : 0), base_.end());
    const int first_key = below(3);
    const std::string key = keys[first_key], other_key = keys[(first_key + 1 + below(2)) % 3];

    Shape p_shape = shape;
    if (!shape.empty()) p_shape[(i + axes) % axes] = 1;
    const auto positions = any_positions(shape.empty() ? 1 : shape[(i + axes) % axes], p_shape.numel());

    Spellings spellings;
    const auto spell = [&](const char* name, const std::string& both) { spellings[name] = {both, both}; };
    spell("a", fmt::format("x{}", a)), spell("b", fmt::format("x{}", b));
    spell("i", std::to_string(i)), spell("j", std::to_string(j)), spell("k", std::to_string(k));
    spell("n", fmt::format("{}", n.as<double>()));
    spellings["t"] = {"DType::" + (t == DType::boolean ? "boolean" : to_string(t)), fmt::format("torch.{}", type_name)};
    spellings["s"] = {fmt::format("Shape{{{}}}", fmt::join(s, ", ")), fmt::format("{}", s)};
    spellings["p"] = {fmt::format("tensor(std::vector<int>{{{}}}).view({{{}}})", fmt::join(positions, ", "),
                                  fmt::join(p_shape, ", ")),
                      fmt::format("torch.tensor({}).long().view({})", positions, to_string(p_shape))};
    spellings["key"] = {fmt::format("\"{}\"", key), fmt::format("path('{}')", key)};
    spellings["other_key"] = {fmt::format("\"{}\"", other_key), fmt::format("path('{}')", other_key)};
    const std::vector<Index> at = any_index(shape, spellings);

    const std::string name = form.gives_value ? fmt::format("x{} = ", result) : "";
    const Step step = {
        (form.gives_value ? "Tensor " : "") + name + spelled(form.cpp, spellings, true) + ";",
        name + spelled(form.python, spellings, false), [=, t = t, &form](Variables& own) {
          const auto variable = [&](int number) { return own.x.contains(number) ? own.x[number] : Tensor(); };
          const Tensor value = form.run({variable(a), variable(b), i, j, k, n, t, s, at,
                                         tensor(positions).view(p_shape), key, other_key, own.device, own.td});
          if (form.gives_value) own.x[result] = value;
        }};
    try {
      step.run(state_);
    } catch (const Error&) {
      if (stays_if_refused) program_.push_back(step);
      return false;
    }
    program_.push_back(step);
    return true;
  }

  std::mt19937_64 bits_;
  /// New tensors have its last axes, so that most pairs broadcast.
  Shape base_;
  Variables state_;
  Program program_;
};

}  // namespace

Program random_program(std::uint64_t seed) { return Author(seed).write(); }

}  // namespace sheaf::test
