// A TensorDict with eight leaves of 16 columns, four of them nested. The first size is its rows.

#include "bench/workloads.h"

namespace sheaf::bench {
namespace {

TensorDict make_dict(const Run& run, std::int64_t rows) {
  TensorDict td({}, {rows});
  for (const char* key : {"a", "b", "c", "d", "next/a", "next/b", "next/c", "next/d"})
    td.set(key, run.randn({rows, 16}));
  return td;
}

/// It computes nothing, so that the time is the call's.
nn::TensorDictModule make_module() {
  return {[](const Tensor& /*a*/, const Tensor& b) { return b; }, {"a", "b"}, {"out"}};
}

}  // namespace

/// The sizes are the rows of a full buffer, and those of a batch. A row is a step of HalfCheetah.
template <class Buffer>
void add_replay(const std::string& name, TensorDict (*draw)(Buffer& buffer, std::int64_t rows)) {
  add(name, {{1'000'000, 256}}, [=](const Run& run) {
    const std::int64_t rows = run.size[0];
    Buffer buffer(rows, {.device = run.device});
    buffer.extend({{{"obs", run.randn({rows, 17})},
                    {"action", run.randn({rows, 6})},
                    {"next/obs", run.randn({rows, 17})},
                    {"next/reward", run.randn({rows, 1})},
                    {"next/done", arange(rows).unsqueeze(1) % 1000 == 999}},
                   {rows}});
    run.measure([&] { return draw(buffer, run.size[1]); });
  });
}

void add_tensordict() {
  add_replay<ReplayBuffer>("replay_rows", [](ReplayBuffer& buffer, std::int64_t rows) { return buffer.sample(rows); });
  add_replay<ReplayBuffer>("replay_slices",
                           [](ReplayBuffer& buffer, std::int64_t rows) { return buffer.sample_slices(rows / 8, 8); });
  add_replay<PrioritizedReplayBuffer>(
      "replay_priorities", [](PrioritizedReplayBuffer& buffer, std::int64_t rows) { return buffer.sample(rows); });
  add("get", {{256}}, [](const Run& run) {
    const TensorDict td = make_dict(run, run.size[0]);
    run.measure([&] { return td["next/c"]; }, td);
  });
  add("set", {{256}}, [](const Run& run) {
    TensorDict td = make_dict(run, run.size[0]);
    const Tensor value = td["a"];
    run.measure([&] { return std::cref(td.set("next/c", value)); }, td);
  });
  add("slice", {{256}, {2560}}, [](const Run& run) {
    const TensorDict td = make_dict(run, run.size[0]);
    run.measure([&] { return td[Slice(10, 74)]; }, td);
  });
  add("sample", {{100'000, 256}, {1'000'000, 2560}}, [](const Run& run) {
    const TensorDict td = make_dict(run, run.size[0]);
    const Tensor rows = randint(run.size[0], {run.size[1]}, {.device = run.device});
    run.measure([&] { return td[rows]; }, {{"td", td}, {"rows", rows}});
    run.count_bytes(2 * run.size[1] * 8 * 16 * 4);
  });
  add("stack", {{8, 64}, {8, 640}}, [](const Run& run) {
    const TensorDict whole = make_dict(run, run.size.numel());
    std::vector<TensorDict> parts = whole.split(run.size[0]);
    for (TensorDict& part : parts) part = part.clone();
    run.measure([&] { return stack(parts); }, whole);
    run.count_bytes(2 * run.size.numel() * 8 * 16 * 4);
  });
  add("keyed_call", {{256}}, [](const Run& run) {
    TensorDict td = make_dict(run, run.size[0]);
    const nn::TensorDictModule module = make_module();
    run.measure([&] { return module(td)["out"]; }, td);
  });
  add("dispatch", {{256}}, [](const Run& run) {
    const TensorDict td = make_dict(run, run.size[0]);
    const Tensor a = td["a"], b = td["b"];
    const nn::TensorDictModule module = make_module();
    run.measure([&] { return module(a, b); }, td);
  });
}

}  // namespace sheaf::bench
