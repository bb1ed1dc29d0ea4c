#include <sheaf/sheaf.h>

#include <cmath>
#include <random>
#include <set>

#include "tests/support/scratch.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Replay);

/// Steps numbered from `first`, of which the last ends an episode.
TensorDict episode(int first, int length) {
  return {{{"step", arange(first, first + length)}, {"next/done", arange(length) == length - 1}}, {length}};
}

std::set<int> set_of(const Tensor& x) {
  const auto values = x.to_vector<int>();
  return {values.begin(), values.end()};
}

TEST_P(Replay, RowsAndSlicesAreThoseOfAPlainList) {
  for (unsigned seed = 0; seed < (device().is_cpu() ? 60U : 6U); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
    const int environments = up_to(3), ring = 2 + up_to(8), length = up_to(3);
    ReplayBuffer buffer(ring * environments + up_to(environments) - 1, {.device = device()});
    std::vector<bool> ends;
    for (int write = 0; write < 5; ++write) {
      const int time = up_to(write == 3 ? 14 : 4), first = static_cast<int>(ends.size());
      for (int i = 0; i < time * environments; ++i) ends.push_back(up_to(4) == 1);
      const int end = static_cast<int>(ends.size()), oldest = std::max(end - ring * environments, 0);
      const TensorDict steps =
          TensorDict({{"step", arange(first, end)}, {"next/done", tensor(ends)[Slice(first, none)].unsqueeze(1)}},
                     {end - first})
              .reshape({time, environments});
      const Tensor indices = time == 1 ? buffer.add(steps[0]) : buffer.extend(steps);
      EXPECT_TRUE(is_close(indices.flatten(), arange(first, end) % (ring * environments)));
      ASSERT_EQ(buffer.size(), end - oldest);
      if (write % 2 == 1) buffer.load_state_dict(buffer.state_dict());
      EXPECT_TRUE(is_close(buffer.contents()["step"], arange(oldest, end).reshape({-1, environments})));
      EXPECT_EQ(set_of(buffer.sample(600)["step"]), set_of(arange(oldest, end)));

      std::set<int> starts;
      for (int start = oldest; start + (length - 1) * environments < end; ++start) {
        bool is_whole = true;
        for (int i = 0; i < length - 1; ++i) is_whole &= !ends[start + i * environments];
        if (is_whole) starts.insert(start);
      }
      if (starts.empty()) {
        EXPECT_REFUSED((buffer.sample_slices(2, length), synchronize(device())), "sample_slices", "successive steps");
        continue;
      }
      const Tensor slices = buffer.sample_slices(400, length)["step"].cpu();
      EXPECT_EQ(set_of(slices.select(1, 0)), starts);
      EXPECT_TRUE(is_close(slices, slices.narrow(1, 0, 1) + environments * arange(length)));
    }
  }
}

TEST_P(Replay, AnotherKindOfBatchIsRefusedByNameAndChangesNothing) {
  ReplayBuffer buffer(5, {.device = device()});
  EXPECT_REFUSED(ReplayBuffer(0), "capacity", "0");
  EXPECT_REFUSED(buffer.sample(1), "empty");
  EXPECT_REFUSED(buffer.sample_slices(1, 1), "empty");
  EXPECT_REFUSED(buffer.add(TensorDict()), "no tensors");
  TensorDict named = episode(0, 2);
  EXPECT_REFUSED(buffer.extend(named.set("task", "walk")), "\"task\"", "only tensors");
  EXPECT_REFUSED(buffer.add(episode(0, 6)), "capacity of 5", "6 environments");
  buffer.extend(episode(0, 3));
  const TensorDict before = buffer.state_dict().clone();
  const auto extend_with = [&](const Key& key, const Value& value) {
    TensorDict steps = episode(7, 2);
    buffer.extend(steps.set(key, value));
  };
  EXPECT_REFUSED(extend_with("step", rand({2})), "\"step\"", "f32 []", "i64 []");
  EXPECT_REFUSED(extend_with("next/done", rand({2, 1}) < 1), "\"next/done\"", "[1]");
  EXPECT_REFUSED(extend_with("next", rand({2})), "\"next\"");
  EXPECT_REFUSED(extend_with("next/extra", rand({2})), "extra");
  EXPECT_REFUSED(buffer.extend(episode(7, 2).select({"step"})), "next");
  EXPECT_REFUSED(buffer.add(episode(7, 2)), "1 environments", "has 2");
  EXPECT_REFUSED(buffer.extend(episode(7, 2)[0]), "[time]", "got []");
  EXPECT_REFUSED(buffer.sample(-1), "-1");
  EXPECT_REFUSED(buffer.sample_slices(1, 6), "6 steps", "ring of 5");
  EXPECT_REFUSED(buffer.load_state_dict(ReplayBuffer(6).state_dict()), "capacity of 5", "6");
  EXPECT_REFUSED(buffer.load_state_dict(PrioritizedReplayBuffer(5).state_dict()), "has priorities");
  EXPECT_REFUSED(PrioritizedReplayBuffer(5).load_state_dict(before), "has no priorities");
  TensorDict damaged = before;
  EXPECT_REFUSED(buffer.load_state_dict(damaged.set("next", 1)), "damaged");
  EXPECT_EQ(Value(buffer.state_dict()), before);

  buffer.clear();
  buffer.extend({{{"x", ones({2}, {.requires_grad = true})}}, {2}});
  EXPECT_FALSE(buffer.sample(1)["x"].requires_grad());
  EXPECT_REFUSED(buffer.sample_slices(1, 1), "\"next/done\"", "done_key");
}

TEST_P(Replay, RowsComeByTheirPrioritiesWithWeightsThatMakeUpForThat) {
  // With one level of sums, with two, and with three.
  for (const int capacity : {8, 5000, 20'000}) {
    PrioritizedReplayBuffer buffer(capacity, {.alpha = 0.5, .beta = 1, .eps = 0, .device = device()});
    const Tensor all = buffer.extend(episode(0, capacity - 1));
    buffer.update_priority(all, scalar(1e-24));
    buffer.update_priority(tensor({capacity - 2, 1, 5, 1}), values({1, 100, 4, 25}));
    buffer.set_beta(0.5);
    buffer.add(episode(capacity - 1, 1)[0]);
    const TensorDict batch = buffer.sample(3000).cpu();
    EXPECT_TRUE(is_close(batch["index"], batch["step"]));
    for (const auto& [row, weight] : {std::pair(capacity - 2, 1), {1, 5}, {5, 2}, {capacity - 1, 5}}) {
      const Tensor is_row = batch["index"] == row;
      EXPECT_NEAR(is_row.to(DType::f32).mean().item<double>(), weight / 13.0, 0.03) << row;
      EXPECT_NEAR(batch["priority_weight"][is_row][0].item<double>() * 1e6, 1 / std::sqrt(weight), 1e-6) << row;
    }
  }
}

TEST_P(Replay, ExtremePrioritiesLeaveTheWeightsUsable) {
  PrioritizedReplayBuffer buffer(4, {.alpha = 1, .beta = 1, .eps = 0, .device = device()});
  const Tensor all = buffer.extend(episode(0, 3));
  EXPECT_REFUSED(buffer.update_priority(all, full({3}, 1e308, {DType::f64})), "too large");
  buffer.update_priority(all, values({0, 1, 2}));
  const TensorDict batch = buffer.sample(100);
  EXPECT_TRUE(is_close(batch["priority_weight"], 1 / batch["index"].to(DType::f32)));
  buffer.update_priority(all, scalar(0));
  EXPECT_TRUE(is_close(buffer.sample(100)["priority_weight"], ones({100})));
}

TEST_P(Replay, ALoadedBufferFindsEpisodesByItsOwnKey) {
  ReplayBuffer saved(4, {.device = device()}), loaded(4, {.device = device(), .done_key = "fell"});
  TensorDict steps = episode(0, 4);
  saved.extend(steps.set("fell", arange(4) == 1));
  loaded.load_state_dict(saved.state_dict());
  EXPECT_EQ(set_of(loaded.sample_slices(100, 2)["step"].select(1, 0)), (std::set{0, 2}));
}

TEST_P(Replay, ABadPriorityOrIndexChangesNothing) {
  PrioritizedReplayBuffer buffer(8, {.device = device()});
  EXPECT_REFUSED(PrioritizedReplayBuffer(8, {.alpha = -1}), "alpha", "-1");
  EXPECT_REFUSED(buffer.sample(1), "empty");
  TensorDict indexed = episode(0, 1);
  EXPECT_REFUSED(buffer.extend(indexed.set("index", ones({1}))), "\"index\"");
  buffer.extend(episode(0, 3));
  const TensorDict before = buffer.state_dict().clone();
  const auto update = [&](const Tensor& index, const Tensor& priority) {
    buffer.update_priority(index, priority), synchronize(device());
  };
  for (const float bad : {-0.25F, NAN, INFINITY}) {
    EXPECT_REFUSED(update(tensor({0, 1}), values({9, bad})), "update_priority", "position 1", "negative, NaN");
    EXPECT_REFUSED(buffer.update_priority(tensor({0, 1}), tensor({9.0F, bad})), "negative, NaN");
  }
  for (const int bad : {-1, 3, 1000}) EXPECT_REFUSED(update(tensor({0, bad}), values({9, 9})), "index at position 1");
  EXPECT_REFUSED(update(zeros({2, 3}, {DType::i64}), ones({3, 2})), "[2, 3]", "[3, 2]");
  EXPECT_REFUSED(update(tensor({0, 1}), values({1, 2, 3})), "[2]", "[3]");
  EXPECT_REFUSED(update(values({0}), values({1})), "i64 or i32", "f32");
  EXPECT_EQ(Value(buffer.state_dict()), before);
}

TEST_P(Replay, ASavedBufferGoesOnAsTheOriginalDoes) {
  const ScratchFolder folder;
  const auto go_on = [&](PrioritizedReplayBuffer& buffer) {
    manual_seed(3);
    buffer.extend(episode(50, 3)[Slice(0, 2)]);
    return Value(TensorDict({{"rows", buffer.sample(20)}, {"slices", buffer.sample_slices(20, 2)}}));
  };
  for (const int written : {0, 4, 11}) {
    PrioritizedReplayBuffer buffer(7, {.alpha = 1, .device = device()}), restored(7, {.device = device()});
    buffer.extend(episode(0, written + 1)[Slice(0, written)]);
    if (written > 0) buffer.update_priority(tensor({1, 2}), values({3, 0}));
    save(buffer.state_dict(), folder / "buffer");
    restored.extend({{{"other", ones({2})}}, {2}});
    restored.load_state_dict(load(folder / "buffer"));
    EXPECT_EQ(go_on(restored), go_on(buffer)) << written;
  }
}

TEST_P(Replay, ACapturedStepFollowsTheRing) {
  const auto run = [&](bool is_captured) {
    manual_seed(1);
    PrioritizedReplayBuffer buffer(10, {.device = device()});
    const auto learn = [&](TensorDict& td) {
      buffer.extend(td.child("steps"));
      const TensorDict batch = buffer.sample(6);
      buffer.update_priority(batch["index"], batch["step"] % 4);
      td.set("rows", batch).set("slices", buffer.sample_slices(3, 2)).set("any", buffer.ReplayBuffer::sample(3));
    };
    CapturedStep step(device(), learn, {.replay_on_cpu = true});
    List results;
    for (int i = 0; i < 12; ++i) {
      TensorDict td = {{"steps", episode(3 * i, 3).to(device())}};
      buffer.set_beta(0.05 * i);
      if (i == 7) buffer.load_state_dict(buffer.state_dict());
      is_captured ? step(td) : learn(td);
      results.push_back(td);
    }
    EXPECT_EQ(step.replays() > 6, is_captured);
    return results;
  };
  EXPECT_EQ(Value(run(true)), run(false));
}

}  // namespace
}  // namespace sheaf::test
