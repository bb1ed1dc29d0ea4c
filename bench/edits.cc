// Each edit of a tree and each recorded write, at a usual size and at ten times that. Time and memory should grow
// tenfold.

#include <malloc.h>

#include "bench/workloads.h"

namespace sheaf::bench {
namespace {

/// What the heap has handed out. Names and their tables live there, and not in sheaf's cache.
double heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

/// `edit` gets a copy of a tree of as many leaves as the size says, half of them nested, and their keys.
void add_edit(const std::string& name, const std::function<void(TensorDict&, const Keys&)>& edit) {
  add("edit_" + name, {{2'000}, {20'000}}, [edit](const Run& run) {
    const double before = heap_bytes();
    TensorDict td({}, {2});
    Keys keys;
    for (std::int64_t i = 0; i < run.size[0]; ++i)
      td.set(keys.emplace_back((i % 2 == 0 ? "" : "next/") + std::to_string(i)), run.randn({2}));
    run.measure([&] {
      TensorDict copy = td;
      edit(copy, keys);
      return copy.empty();
    });
    run.state.counters["heap"] = {heap_bytes() - before, {}, benchmark::Counter::kIs1024};
  });
}

/// The same, with one call for each key.
void add_edit_by_key(const std::string& name, const std::function<void(TensorDict&, const Key&)>& edit) {
  add_edit(name, [edit](TensorDict& td, const Keys& keys) {
    for (const Key& key : keys) edit(td, key);
  });
}

/// `write` puts `row` into row `i` of `a`. All the rows are written, and then comes the backward pass.
void add_write(const std::string& name,
               const std::function<void(const Tensor& a, const Tensor& i, const Tensor& row)>& write) {
  add("recorded_" + name, {{1'000, 64}, {10'000, 64}}, [write](const Run& run) {
    const Tensor row = run.randn({1, run.size[1]}).requires_grad_(), rows = arange(run.size[0], {.device = run.device});
    run.measure([&] {
      const Tensor a = zeros(run.size, {.device = run.device});
      for (std::int64_t i = 0; i < run.size[0]; ++i) write(a, rows.narrow(0, i, 1), row);
      a.sum().backward();
      return row.grad();
    });
  });
}

}  // namespace

void add_edits() {
  add_edit_by_key("set", [](auto& td, auto& key) { td.set(key.path() + "'", td[key]); });
  add_edit_by_key("erase", [](auto& td, auto& key) { td.erase(key); });
  add_edit_by_key("pop", [](auto& td, auto& key) { td.pop(key); });
  add_edit_by_key("rename_key_", [](auto& td, auto& key) { td.rename_key_(key, key.path() + "'"); });
  add_edit_by_key("update", [](auto& td, auto& key) { td.update({{key.path() + "'", td[key]}}); });
  add_edit("erase_scattered", [](auto& td, auto& keys) {
    for (std::size_t i = 0; i < keys.size(); ++i) td.erase(keys[i * 7919 % keys.size()]);
  });
  add_edit("select", [](auto& td, auto& keys) { td.select(keys); });
  add_edit("exclude", [](auto& td, auto& keys) { td.exclude(keys); });
  add_edit("flatten_keys", [](auto& td, auto& /*keys*/) { td.flatten_keys().unflatten_keys(); });
  add_edit("set_batch_size", [](auto& td, auto& /*keys*/) { td.set_batch_size({}); });
  add_edit("update_", [](auto& td, auto& /*keys*/) { td.update_(td); });
  add_edit("lerp_", [](auto& td, auto& /*keys*/) { td.lerp_(td, 0.5); });
  add_edit("set_at", [](auto& td, auto& /*keys*/) { td.set_at(0, td[1]); });

  add_write("index_put_", [](auto& a, auto& i, auto& row) { a.index_put_({i}, row); });
  add_write("accumulate", [](auto& a, auto& i, auto& row) { a.index_put_({i}, row, true); });
  add_write("scatter_", [](auto& a, auto& i, auto& row) { a.scatter_(0, i.expand(row.shape()), row); });
  add_write("scatter_add_", [](auto& a, auto& i, auto& row) { a.scatter_add_(0, i.expand(row.shape()), row); });
  add_write("read_and_write", [](auto& a, auto& i, auto& row) { a.index_put_({i}, a[i - 1] * 0.5 + row); });
  add_write("set_at", [](auto& a, auto& i, auto& row) {
    TensorDict td({{"a", a}}, {a.size(0)});
    td.set_at(i, TensorDict({{"a", row}}, {1}));
  });
  add("mask", {{1 << 24}, {10 << 24}}, [](const Run& run) {
    const Tensor mask = zeros(run.size, {DType::boolean, run.device}).index_put_({-1}, true);
    run.measure([&] { return mask[mask]; });
  });
}

}  // namespace sheaf::bench
