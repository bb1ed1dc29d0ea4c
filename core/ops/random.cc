#include "sheaf/random.h"

#include <limits>
#include <map>
#include <mutex>
#include <tuple>

#include "core/jobs/submit.h"
#include "core/ops/checks.h"
#include "core/tensor/replica.h"
#include "sheaf/ops.h"

namespace sheaf {

using namespace detail;

namespace {

constexpr std::int64_t state_words = sizeof(PhiloxState) / sizeof(std::int64_t);
constexpr std::int64_t saved_words = offsetof(PhiloxState, scratch) / sizeof(std::int64_t);

Tensor fresh_state(std::uint64_t seed, int stream) {
  return tensor({static_cast<std::int64_t>(seed), std::int64_t{stream}, std::int64_t{0}});
}

/// The default generators: one for each device and stream. Stream 0 is the program's, and replica `i` has `i + 1`.
class Defaults {
 public:
  /// The stream, whether the device is a GPU, and its index.
  using Key = std::tuple<int, bool, int>;
  using States = std::map<Key, Tensor>;

  static Defaults& instance() {
    static auto& defaults = *new Defaults;  // Never destroyed, since it may hold GPU memory.
    return defaults;
  }

  const Generator& get(Device device, std::optional<int> replica = {}) {
    const int stream = replica.value_or(thread_context.replica != nullptr ? thread_context.replica->index : -1) + 1;
    const Key key(stream, device.is_cuda(), device.index());
    const std::lock_guard lock(mutex_);
    if (const auto found = generators_.find(key); found != generators_.end()) return found->second;
    const Generator generator(seed_, device);
    start(key, generator);
    return generators_.emplace(key, generator).first->second;
  }

  /// A generator that `states` lacks starts afresh.
  void restore(std::uint64_t seed, States states) {
    const std::lock_guard lock(mutex_);
    seed_ = seed;
    restored_ = std::move(states);
    for (const auto& [key, generator] : generators_) start(key, generator);
  }

  std::pair<std::uint64_t, States> states() {
    const std::lock_guard lock(mutex_);
    States states = restored_;
    for (const auto& [key, generator] : generators_) states[key] = generator.get_state();
    return {seed_, states};
  }

 private:
  void start(const Key& key, const Generator& generator) const {
    const auto found = restored_.find(key);
    generator.set_state(found != restored_.end() ? found->second : fresh_state(seed_, std::get<0>(key)));
  }

  std::mutex mutex_;
  std::uint64_t seed_ = 0;
  std::map<Key, Generator> generators_;
  /// Each waits for its generator's first use, so a state may name a GPU that this machine lacks.
  States restored_;
};

/// What `get_rng_state` gives is this version, the seed, and then each generator's key and state.
constexpr std::int64_t rng_state_version = 1;
constexpr std::int64_t words_per_generator = 3 + saved_words;

Tensor sample(const char* op, Random job, const Shape& shape, const RandomOptions& options) {
  job.device = options.device.value_or(options.generator ? options.generator->device() : Device());
  if (options.generator && options.generator->device() != job.device) {
    fail("{}: the generator is on {} but the result is to be on {}; make one with Generator(seed, device)", op,
         options.generator->device(), job.device);
  }
  Tensor result = allocate(shape, job.dtype, job.device);
  const Generator& generator = options.generator ? *options.generator : Defaults::instance().get(job.device);
  job.state = address_of(TensorAccess::state(generator));
  job.out = address_of(result);
  job.numel = impl(result).numel;
  if (job.numel > 0) submit(job);
  return result;
}

Tensor sample_reals(const char* op, Distribution distribution, const Shape& shape, const RandomOptions& options) {
  const DType dtype = options.dtype.value_or(DType::f32);
  if (!is_floating_point(dtype)) fail("{}: makes floating point, not {}; use randint", op, dtype);
  return sample(op, {distribution, dtype}, shape, options).requires_grad_(options.requires_grad);
}

Tensor sample_integers(const char* op, std::int64_t low, std::int64_t high, const Shape& shape,
                       const RandomOptions& options) {
  const std::uint64_t range = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  return sample(op, {Distribution::integer, DType::i64, low, range}, shape, options);
}

/// The type of an integer sample, checked to hold each of `low` to `last` exactly.
DType integer_type(const char* op, std::int64_t low, std::int64_t last, const RandomOptions& options) {
  const DType dtype = options.dtype.value_or(DType::i64);
  constexpr std::int64_t most[] = {1, 255, INT32_MAX, INT64_MAX, 1 << 11, 1 << 8, 1 << 24, std::int64_t{1} << 53};
  const std::int64_t highest = most[static_cast<int>(dtype)];
  const std::int64_t lowest = dtype <= DType::u8 ? 0 : -highest - (is_floating_point(dtype) ? 0 : 1);
  if (low < lowest || last > highest) fail("{}: {} cannot hold all of {} to {}", op, dtype, low, last);
  return dtype;
}

RandomOptions like(const Tensor& x, RandomOptions options) {
  options.dtype = options.dtype.value_or(x.dtype());
  options.device = options.device.value_or(x.device());
  return options;
}

}  // namespace

const Tensor& TensorAccess::state(const Generator& generator) { return generator.state_; }

Generator::Generator(std::uint64_t seed, Device device) : state_(zeros({state_words}, {DType::i64, device})) {
  manual_seed(seed);
}

void Generator::manual_seed(std::uint64_t seed) const { set_state(fresh_state(seed, 0)); }

Tensor Generator::get_state() const { return clone(narrow(state_, 0, 0, saved_words).cpu()); }

void Generator::set_state(const Tensor& state) const {
  if (state.dtype() != DType::i64 || state.shape() != Shape{saved_words}) {
    fail("set_state: a state from get_state is i64 [{}], got {} {}", saved_words, state.dtype(), state.shape());
  }
  narrow(state_, 0, 0, saved_words).copy_(state);
}

void manual_seed(std::uint64_t seed) { Defaults::instance().restore(seed, {}); }

Tensor get_rng_state() {
  const auto [seed, states] = Defaults::instance().states();
  std::vector<std::int64_t> words = {rng_state_version, static_cast<std::int64_t>(seed)};
  for (const auto& [key, state] : states) {
    words.insert(words.end(), {std::get<0>(key), std::get<1>(key) ? 1 : 0, std::get<2>(key)});
    for (const std::int64_t word : state.to_vector<std::int64_t>()) words.push_back(word);
  }
  return tensor(words);
}

void set_rng_state(const Tensor& state) {
  if (state.dtype() != DType::i64 || state.dim() != 1 || state.numel() % words_per_generator != 2)
    fail("set_rng_state: {} {} is not a state from get_rng_state", state.dtype(), state.shape());
  const auto words = state.to_vector<std::int64_t>();
  if (words[0] != rng_state_version)
    fail("set_rng_state: the state has version {}, and this sheaf reads version {}", words[0], rng_state_version);
  Defaults::States states;
  for (const auto* word = words.data() + 2; word != words.data() + words.size(); word += words_per_generator) {
    const Defaults::Key key(static_cast<int>(word[0]), word[1] != 0, static_cast<int>(word[2]));
    states[key] = tensor(std::vector(word + 3, word + words_per_generator));
  }
  Defaults::instance().restore(static_cast<std::uint64_t>(words[1]), std::move(states));
}

Generator default_generator(Device device, std::optional<int> replica) {
  if (replica && (*replica < 0 || *replica == INT32_MAX)) fail("default_generator: there is no replica {}", *replica);
  return Defaults::instance().get(device, replica);
}

Tensor rand(const Shape& shape, const RandomOptions& options) {
  return sample_reals("rand", Distribution::uniform, shape, options);
}

Tensor randn(const Shape& shape, const RandomOptions& options) {
  return sample_reals("randn", Distribution::normal, shape, options);
}

Tensor rand_like(const Tensor& x, const RandomOptions& options) { return rand(x.shape(), like(x, options)); }

Tensor randn_like(const Tensor& x, const RandomOptions& options) { return randn(x.shape(), like(x, options)); }

Tensor bernoulli(const Tensor& chances, const RandomOptions& options) {
  require_floating_point("bernoulli", chances.dtype());
  const Tensor uniform = rand_like(chances, {compute_type(chances.dtype()), options.device, false, options.generator});
  return to(uniform < chances, options.dtype.value_or(chances.dtype())).requires_grad_(options.requires_grad);
}

Tensor randint(std::int64_t high, const Shape& shape, const RandomOptions& options) {
  return randint(0, high, shape, options);
}

Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const RandomOptions& options) {
  if (low >= high) fail("randint: low must be under high, got {} and {}", low, high);
  const DType dtype = integer_type("randint", low, high - 1, options);
  return to(sample_integers("randint", low, high, shape, options), dtype).requires_grad_(options.requires_grad);
}

Tensor randint(const Tensor& high, const Shape& shape, const RandomOptions& options) {
  if (high.numel() != 1 || (high.dtype() != DType::i64 && high.dtype() != DType::i32))
    fail("randint: high must be one i64 or i32, got {} {}", high.dtype(), high.shape());
  if (options.dtype.value_or(DType::i64) != DType::i64 || options.requires_grad)
    fail("randint: with a tensor for high, the result is i64; convert it with to()");
  RandomOptions placed = options;
  placed.device = options.device.value_or(options.generator ? options.generator->device() : high.device());
  // A GPU takes a number from the host by value, as it does in an element-wise op.
  if (high.device().is_cpu() && placed.device->is_cuda()) return randint(high.item<std::int64_t>(), shape, placed);
  if (high.device().is_cpu()) check_bounds("randint", high, 1, INT64_MAX, "{0}: low must be under high, got 0 and {1}");
  if (high.device().is_cuda() && high.device() != *placed.device)
    refuse_devices("randint", high.device(), *placed.device);
  const Tensor count = to(high, DType::i64);
  return sample("randint", {Distribution::integer, DType::i64, 0, 0, address_of(count)}, shape, placed);
}

Tensor randperm(std::int64_t n, const RandomOptions& options) {
  if (n < 0) fail("randperm: n cannot be negative, got {}", n);
  const DType dtype = integer_type("randperm", 0, n - 1, options);
  // Sorting random keys is parallel, and gives the same order on every device. With 63 bits, ties are negligible.
  const Tensor keys = sample_integers("randperm", 0, std::numeric_limits<std::int64_t>::max(), {n}, options);
  return to(argsort(keys), dtype).requires_grad_(options.requires_grad);
}

}  // namespace sheaf
