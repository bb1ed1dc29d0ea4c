#include <fcntl.h>
#include <sheaf/sheaf.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "tests/files/bytes.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Checkpoints);

TensorDict checkpoint_of(const nn::Module& model, const optim::Optimizer& optimizer) {
  return {{"model", model.state_dict()}, {"optimizer", optimizer.state_dict()}, {"rng", get_rng_state()}};
}

void restore(const TensorDict& checkpoint, const nn::Module& model, optim::Optimizer& optimizer) {
  model.load_state_dict(checkpoint.child("model"));
  optimizer.load_state_dict(checkpoint.child("optimizer"));
  set_rng_state(checkpoint["rng"]);
}

/// One weight, which starts at 1.
struct Single {
  Single(Device device, double lr) : adam(layer.parameters(), {.lr = lr}) {
    layer.to(device);
    layer.state_dict()["weight"].fill_(1);
  }
  void step(double gradient) {
    adam.zero_grad();
    (gradient * layer.weight).sum().backward();
    adam.step();
  }

  nn::Linear layer{1, 1, {.bias = false}};
  optim::Adam adam;
};

/// tests/fixtures/checkpoint_1.safetensors is this, saved.
TensorDict first_step(Device device) {
  Single single(device, 0.1);
  single.step(1);
  manual_seed(7);
  rand({5});
  return checkpoint_of(single.layer, single.adam);
}

void expect_second_step(const TensorDict& checkpoint, Device device) {
  manual_seed(7);
  rand({5});
  const Tensor next = randint(1000, {8});
  // Twice, since the first must leave the checkpoint as it was.
  for (int round = 0; round < 2; ++round) {
    Single single(device, 5.0);
    restore(checkpoint, single.layer, single.adam);
    EXPECT_TRUE(has_values(single.layer.weight, {0.9}));
    single.step(-1);
    EXPECT_TRUE(has_values(single.layer.weight, {0.905263}));
    EXPECT_TRUE(is_close(randint(1000, {8}), next, {0, 0}));
  }
}

TEST_P(Checkpoints, AdamGoesOnFromOne) {
  const ScratchFolder folder;
  save(first_step(device()), folder / "f");
  expect_second_step(load(folder / "f"), device());
}

TEST_P(Checkpoints, Version1StillLoads) { expect_second_step(load(fixture("checkpoint_1.safetensors")), device()); }

TEST_P(Checkpoints, TrainingWithDropoutOnTwoReplicasGoesOnBitForBit) {
  const std::vector<Device> two = devices(2);
  if (two.empty()) GTEST_SKIP() << "needs two GPUs";
  const ScratchFolder folder;
  const auto train = [&](std::uint64_t seed, bool resumes) {
    manual_seed(seed);
    const nn::Sequential model{nn::Linear(3, 8), nn::Dropout(0.5), nn::Linear(8, 1)};
    model.to(two[0]);
    optim::AdamW adam(model.parameters(), {.lr = 0.1});
    const parallel::DataParallel replicas(model, two);
    if (resumes) restore(load(folder / "f"), model, adam);
    for (int step = resumes ? 2 : 0; step < 4; ++step) {
      if (step == 2 && !resumes) save(checkpoint_of(model, adam), folder / "f");
      adam.zero_grad();
      square(Value(replicas(randn({6, 3}, {.device = two[0]}))).as<Tensor>()).mean().backward();
      adam.step();
    }
    return Value(model.state_dict());
  };
  const Value whole = train(1, false);
  EXPECT_EQ(train(2, true), whole);
}

TEST(RngState, CoversGeneratorsThatAreUsedOnlyLater) {
  manual_seed(5);
  const Tensor state = get_rng_state(), expected = rand({4}, {.device = "cpu:71"});
  manual_seed(6);
  set_rng_state(state);
  EXPECT_TRUE(is_close(rand({4}, {.device = "cpu:71"}), expected, {0, 0}));
  EXPECT_TRUE(is_close(rand({4}, {.device = "cpu:72"}), expected, {0, 0}));

  // Version 1 and seed 5; then cpu:73 and a GPU that is not there, each with seed 9.
  const Tensor foreign = tensor({1, 5, 0, 0, 73, 9, 0, 0, 0, 1, 99, 9, 0, 0}).to(DType::i64);
  set_rng_state(foreign);
  set_rng_state(get_rng_state());
  EXPECT_TRUE(is_close(rand({4}, {.device = "cpu:73"}), rand({4}, {.generator = Generator(9)}), {0, 0}));
  EXPECT_REFUSED(set_rng_state(Generator(0).get_state()), "not a state from get_rng_state");
  EXPECT_REFUSED(set_rng_state(foreign + 1), "version 2");
  manual_seed(0);
}

/// Dies, with no chance to tidy up, once it has written `bytes`.
void save_until_killed(const TensorDict& td, const std::filesystem::path& path, rlim_t bytes) {
  const rlimit limit = {bytes, bytes};
  std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
  setrlimit(RLIMIT_FSIZE, &limit);
  save(td, path);
}

TEST(Checkpoint, AKillWhileSavingLeavesThePreviousOne) {
  const ScratchFolder folder;
  const TensorDict next = {{"x", ones({10'000})}};
  save(next, folder / "f");
  const rlim_t size = std::filesystem::file_size(folder / "f");
  save(first_step({}), folder / "f");
  const std::string previous = contents(folder / "f");
  for (const rlim_t bytes : {rlim_t{0}, rlim_t{20}, size / 2, size - 1}) {
    EXPECT_EXIT(save_until_killed(next, folder / "f", bytes), testing::KilledBySignal(SIGKILL), "");
    EXPECT_EQ(contents(folder / "f"), previous);
  }
  // Where a file can have no name, nothing else is left either.
  if (const int nameless = open((folder / "").c_str(), O_TMPFILE | O_WRONLY, 0600); nameless >= 0) {
    close(nameless);
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / ""), {}), 1);
  }
}

}  // namespace
}  // namespace sheaf::test
