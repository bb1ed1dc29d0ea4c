#include "tests/support/properties.h"

#include <rapidcheck.h>
#include <sheaf/ops.h>

namespace sheaf::test {

void check_property(const std::function<void()>& property) {
  const rc::detail::TestParams settings = {.seed = 1, .maxSuccess = 100};
  const auto result = rc::detail::checkTestable([&] { property(); }, rc::detail::TestMetadata(), settings);
  if (result.is<rc::detail::SuccessResult>()) return;
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  ADD_FAILURE() << message.str();
}

void require(const testing::AssertionResult& result) {
  if (!result) RC_FAIL(result.message());
}

void require_equal(const Value& actual, const Value& expected) {
  if (actual != expected) RC_FAIL(to_string(actual) + "\nis not\n" + to_string(expected));
}

int choose(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }

Shape any_shape(int least_rank, int most_rank, int least_size) {
  Shape shape;
  for (int rank = choose(least_rank, most_rank); rank > 0; --rank)
    shape.push_back(choose(0, 9) == 9 ? least_size : choose(1, 5));
  return shape;
}

Tensor any_tensor(const Shape& shape, Device device) {
  Shape order, stored;
  for (int axis = 0; axis < shape.size(); ++axis) {
    order.push_back(axis);
    std::swap(order[axis], order[choose(0, axis)]);
  }
  Shape inverse = order;
  std::vector<Index> cuts;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int start = choose(0, 1), step = choose(1, 2);
    stored.push_back(start + step * shape[static_cast<int>(order[axis])]);
    cuts.emplace_back(Slice(start, none, step));
    inverse[static_cast<int>(order[axis])] = axis;
  }
  return index(zeros(stored, {.device = device}), cuts)
      .permute(inverse)
      .copy_(arange(shape.numel()).view(shape) + choose(-9, 9));
}

TensorDict any_tensordict(const Shape& batch_size, Device device, int depth) {
  TensorDict td({}, batch_size);
  for (int count = choose(1, 3); count > 0; --count) {
    const std::string key = "k" + std::to_string(count);
    Shape shape = batch_size;
    if (choose(0, 1) == 1) shape.push_back(choose(1, 3));
    const int kind = choose(0, depth > 0 ? 4 : 3);
    if (kind <= 1) td.set(key, any_tensor(shape, device));
    if (kind == 2) td.set(key, "all rows");
    if (kind == 3) td.set_rows(key, Value(arange(td.numel()).to_vector<std::int64_t>()).as<List>());
    if (kind == 4) td.set(key, any_tensordict(shape, device, depth - 1));
  }
  return td;
}

}  // namespace sheaf::test
