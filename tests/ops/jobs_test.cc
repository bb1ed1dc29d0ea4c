// Holds each job to the ranges that it lists.

#include <cstring>
#include <map>
#include <set>

#include "core/jobs/submit.h"
#include "core/tensor/impl.h"
#include "tests/ops/cases.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

using namespace detail;

SHEAF_SUITE_ON_EACH_BACK_END(Jobs);

using Bytes = std::string;

/// Goes around `submit`, so that it is neither seen nor marked.
void copy_unseen(Storage& storage, Bytes& host, Use use) {
  const bool is_read = use == Use::read;
  if (storage.device.is_cpu())
    return void(std::memcpy(is_read ? host.data() : storage.data, is_read ? storage.data : host.data(), host.size()));
  const Override unseen(thread_context.observer, nullptr);
  Storage buffer(Device(), host.data(), host.size(), nullptr);
  const Address near = {host.data(), &buffer, nullptr}, far = {storage.data, &storage, nullptr};
  cu::run(Transfer{storage.device, is_read ? near : far, is_read ? far : near, std::ssize(host), false});
}

/// Sets `mark` for each byte of the range's elements. `at` points to the first.
void paint(const Range& range, char* at, char mark, int axis = 0) {
  const auto size = static_cast<std::int64_t>(element_size(range.dtype));
  if (axis == range.sizes.size()) {
    for (char& byte : std::span(at, at + size)) byte = static_cast<char>(byte | mark);
    return;
  }
  for (std::int64_t i = 0; i < range.sizes[axis]; ++i)
    paint(range, at + i * range.strides[axis] * size, mark, axis + 1);
}

/// Runs each job with poison in all that it does not say it reads, over every storage made since the audit began. A
/// stray write is found at once. A stray read, or a `write` that leaves something out, spoils the results.
class Auditor final : public Observer {
 public:
  void on_new(Storage& storage) override { storages_.emplace_back(&storage, storage.lifetime()); }

  void on_job(const Job& job) override {
    kinds.insert(typeid(job).name());
    if (job.as<Lend>() != nullptr) return job.pass_to(next());
    std::erase_if(storages_, [](const auto& known) { return known.second.expired(); });
    std::vector<Range> ranges = job.ranges();
    if (edit) edit(job, ranges);
    std::vector<Snapshot> snapshots;
    snapshots.reserve(storages_.size());
    for (const auto& [storage, lifetime] : storages_) snapshots.push_back(poison(*storage, ranges));
    job.pass_to(next());
    for (Snapshot& snapshot : snapshots) restore(snapshot, job.name);
  }

  /// Lets a test tell a lie on a job's behalf.
  std::function<void(const Job&, std::vector<Range>&)> edit;
  std::set<std::string> faults, kinds;

 private:
  static constexpr char is_read = 1, is_written = 2;
  /// A NaN in every real type, and -1 in an integer.
  static constexpr char poison_byte = '\xff';

  struct Snapshot {
    Storage& storage;
    std::uint64_t version;
    Bytes before, uses;

    char shown(std::size_t i) const { return (uses[i] & is_read) != 0 ? before[i] : poison_byte; }
  };

  static Snapshot poison(Storage& storage, const std::vector<Range>& ranges) {
    Snapshot snapshot = {storage, storage.version(), Bytes(storage.bytes, 0), Bytes(storage.bytes, 0)};
    copy_unseen(storage, snapshot.before, Use::read);
    for (const Range& range : ranges) {
      if (range.first.storage != &storage) continue;
      const std::int64_t start = range.first.as<char>() - static_cast<char*>(storage.data);
      std::int64_t last = 0;
      for (int axis = 0; axis < range.sizes.size(); ++axis) last += (range.sizes[axis] - 1) * range.strides[axis];
      if (start < 0 || std::cmp_greater(start + (last + 1) * std::int64_t(element_size(range.dtype)), storage.bytes))
        throw std::logic_error("a range leaves its storage");
      paint(range, snapshot.uses.data() + start,
            static_cast<char>((range.use != Use::write ? is_read : 0) | (range.use != Use::read ? is_written : 0)));
    }
    Bytes poisoned = snapshot.before;
    for (std::size_t i = 0; i < poisoned.size(); ++i) poisoned[i] = snapshot.shown(i);
    copy_unseen(storage, poisoned, Use::write);
    return snapshot;
  }

  void restore(Snapshot& snapshot, const std::string& job) {
    Bytes after = snapshot.before;
    copy_unseen(snapshot.storage, after, Use::read);
    bool has_writes = false;
    for (std::size_t i = 0; i < after.size(); ++i) {
      if ((snapshot.uses[i] & is_written) != 0) {
        has_writes = true;
      } else if (std::exchange(after[i], snapshot.before[i]) != snapshot.shown(i)) {
        faults.insert(job + " wrote outside its ranges");
      }
    }
    if (has_writes != (snapshot.storage.version() != snapshot.version))
      faults.insert(job + " marked the wrong storage");
    copy_unseen(snapshot.storage, after, Use::write);
  }

  std::vector<std::pair<Storage*, std::weak_ptr<void>>> storages_;
};

/// The faults of a program that makes its own inputs, which include results other than those of a plain run.
std::set<std::string> audit(Auditor& auditor, Device device, const std::function<Tensors()>& program) {
  const auto results = [&] {
    manual_seed(3);
    Tensors on_host = program();
    for (Tensor& x : on_host) x = x.detach().cpu();
    return on_host;
  };
  const Tensors expected = results();
  Tensors actual;
  {
    auditor.on_new(*impl(TensorAccess::state(default_generator(device))).storage);
    const Watch watch(auditor);
    actual = results();
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!is_close(actual[i], expected[i], {0, 0})) auditor.faults.insert("result " + std::to_string(i) + " changed");
  }
  return auditor.faults;
}

const std::set<std::string> no_faults;

/// The kinds of job, and the forms of them, that the table has no row for.
Tensors other_work(Device device) {
  const TensorOptions here = {.device = device};
  const Tensor x = randn({5, 4}, {.device = device}), weight = rand({4, 3}, {.device = device}).requires_grad_();
  const Tensor strided = zeros({3, 8}, here)[{Slice(), Slice(0, none, 2)}].requires_grad_();
  optim::Adam adam({weight, strided});
  for (int pass = 0; pass < 2; ++pass) {
    for (int twice = 0; twice < 2; ++twice) matmul(matmul(x, weight), strided + 1).square().sum().backward();
    nn::clip_grad_norm_({weight, strided}, 1);
    adam.step();
  }
  TensorDict td({{"x", x.clone()}, {"n", arange(5, here)}}, {5});
  td.set_at(1, td[Slice(3, 4)].clone()[0]);
  td.set_at(tensor({4, 0}), td[Slice(1, 3)].clone());
  const TensorDict rows = td[randint(full({}, 5, here), {7})];
  const auto [advantage, target] = gae(x, x, x, x > 0, x > 1, {.time_dim = 0});
  const auto [action, log_prob] = dist::Categorical(x).sample_with_log_prob();
  PrioritizedReplayBuffer ranked(5000, {.device = device});
  ranked.extend(TensorDict({{"n", arange(5000, here)}}, {5000}));
  const Tensor drawn = ranked.sample(9)["n"];
  const Tensor on_host = device.is_cuda() ? x.to(Device(), {.non_blocking = true}) : x;
  synchronize(device);
  return {weight,
          strided,
          rows["x"],
          rows["n"],
          advantage,
          target,
          action,
          log_prob,
          drawn,
          on_host,
          x[x > 0],
          cumsum(x, 0),
          randperm(6, {.device = device}),
          multinomial(x.abs(), 2),
          multinomial(x.abs(), 9, {.replacement = true}),
          td["x"],
          x.t().clone().index_put_({tensor({2, 0})}, 7),
          std::get<1>(nn::NormalParamExtractor()(x))};
}

TEST_P(Jobs, KeepToTheirRangesOverTheWholeTable) {
  std::set<std::string> kinds;
  const auto check = [&](const std::string& name, const std::function<Tensors()>& program) {
    Auditor auditor;
    EXPECT_EQ(audit(auditor, device(), program), no_faults) << name;
    kinds.merge(auditor.kinds);
  };
  for (const Case& row : all_cases()) {
    for (const bool is_strided : {false, row.name != "view"}) {
      check(row.name, [&] {
        Tensors inputs = placed(make_inputs(row.inputs), device(), is_strided ? DType::bf16 : DType::f32);
        for (Tensor& x : inputs) x = is_strided ? scrambled(x) : x;
        auto [results, grads, reached] = run(row, inputs);
        results.insert(results.end(), grads.begin(), grads.end());
        return results;
      });
    }
  }
  check("other work", [] { return other_work(device()); });
  const Windows axis = {Divisor(12), Divisor(10), Divisor(1), 3, 0, 1};
  const bool has_onednn =
      device().is_cpu() && can_convolve({Device(), DType::f32, Convolution::output, 3, 1, 8, 9, axis, axis});
  if (has_onednn) {
    check("a large convolution", [] {
      const Tensors x = {randn({3, 8, 12, 12}).requires_grad_(), randn({9, 8, 3, 3}).requires_grad_()};
      return grad({square(conv2d(x[0], x[1], randn({9}))).sum()}, x);
    });
  }

  // A replay runs jobs that have been held to their word already, some of them joined into one. A collective
  // needs other ranks.
  const auto is_excused = [&](const std::string& kind) {
    return kind == "Replay" || kind == "Chain" || kind == "Sums" || kind == "Collective" ||
           (kind == "Transfer" && device().is_cpu()) || (kind == "Convolution" && !has_onednn);
  };
#define SHEAF_EXPECT_SEEN(Kind) EXPECT_TRUE(is_excused(#Kind) || kinds.contains(typeid(JobOf<Kind>).name())) << #Kind;
  SHEAF_JOBS(SHEAF_EXPECT_SEEN)
#undef SHEAF_EXPECT_SEEN
}

TEST_P(Jobs, TheAuditFindsEachKindOfLie) {
  const auto faults_if = [](const std::function<void(std::vector<Range>&)>& lie) {
    Auditor auditor;
    auditor.edit = [&](const Job& job, std::vector<Range>& ranges) {
      if (job.as<Adam>() != nullptr) lie(ranges);
    };
    return audit(auditor, device(), [] {
      const Tensor x = randn({6}, {.device = device()}).requires_grad_();
      x.square().sum().backward();
      optim::Adam({x}).step();
      return Tensors{x};
    });
  };
  // The ranges start with the parameter, its gradient and its first moment.
  EXPECT_EQ(faults_if([](auto&) {}), no_faults);
  EXPECT_TRUE(faults_if([](auto& ranges) { ranges[2].use = Use::read; }).contains("adam wrote outside its ranges"));
  EXPECT_TRUE(faults_if([](auto& ranges) { --ranges[1].sizes[0]; }).contains("result 0 changed"));
  EXPECT_TRUE(faults_if([](auto& ranges) { ranges[0].use = Use::write; }).contains("result 0 changed"));
}

/// Counts jobs by name.
struct Counter final : Observer {
  void on_job(const Job& job) override {
    ++calls[job.name];
    job.pass_to(next());
  }

  std::map<std::string, int> calls;
};

TEST_P(Jobs, TheHostReadsOnlyThroughAJobAndOnlyWhenAsked) {
  const Tensor high = full({}, 4, here(DType::i64)), x = ones({4, 2}, here());
  default_generator(device());
  Counter counter;
  const Watch watch(counter);
  const Tensor rows = randint(high, {3});
  const Tensor picked = x[rows] + one_hot(rows, 4).sum() + multinomial(x, 1).sum();
  EXPECT_EQ(counter.calls["lend"] + counter.calls["copy_to_host"], 0);
  picked.to_vector<float>();
  EXPECT_EQ(counter.calls["lend"], 1);
}

TEST(RefusedJobs, MarkNothing) {
  const Tensor x = zeros({3}), leaf = ones({3}).requires_grad_(), product = leaf * x;
  EXPECT_REFUSED(x.index_put_({tensor({1, 3})}, 5), "index 3 is out of range for axis 0 of size 3");
  EXPECT_TRUE(has_values(x, {0, 0, 0}));
  EXPECT_NO_THROW(product.sum().backward());
  EXPECT_REFUSED(randint(scalar(0), {0}), "randint: low must be under high, got 0 and 0");
}

}  // namespace
}  // namespace sheaf::test
