#include "core/data/blocks.h"
#include "core/ops/checks.h"
#include "core/tensordict/batch.h"
#include "sheaf/autograd.h"
#include "sheaf/replay.h"

namespace sheaf {

using namespace detail;

namespace {

constexpr std::int64_t ages_in_a_block = 256, longest_slice = 1 << 24;

Shape row_shape(const Shape& shape, int batch_dims) { return axes_between(shape, batch_dims, shape.size()); }

/// `steps` has two batch axes, and `rows` one.
void check_like(const TensorDict& rows, const TensorDict& steps, const Trail& trail = {}) {
  require_same_keys("ReplayBuffer", trail, rows, "the buffer", steps, "the batch");
  for (const auto& [name, held] : entries_of(rows)) {
    const Value& given = *entries_of(steps).find(name);
    if (held.is<Tensor>() ? !given.is<Tensor>() : !given.is<TensorDict>())
      fail(R"(ReplayBuffer: "{}" is {}, but the buffer holds {})", (trail / name).path(), given.type_name(),
           held.type_name());
    if (const auto* child = held.get_if<TensorDict>()) {
      check_like(*child, *given.get_if<TensorDict>(), trail / name);
    } else if (given.dtype() != held.dtype() || row_shape(given.shape(), 2) != row_shape(held.shape(), 1)) {
      fail(R"(ReplayBuffer: a row of "{}" is {} {}, but the buffer holds {} {})", (trail / name).path(), given.dtype(),
           row_shape(given.shape(), 2), held.dtype(), row_shape(held.shape(), 1));
    }
  }
}

void check_count(const char* op, const char* what, std::int64_t count) {
  if (count < 1) fail("{}: {} must be at least 1, got {}", op, what, count);
}

}  // namespace

ReplayBuffer::ReplayBuffer(std::int64_t capacity, const ReplayOptions& options)
    : capacity_(capacity), options_(options) {
  check_count("ReplayBuffer", "the capacity", capacity);
  // Now, and not in the middle of a run.
  rand({0}, {.device = options.device, .generator = options.generator});
}

void ReplayBuffer::make_room(const TensorDict& steps) {
  const std::int64_t environments = steps.batch_size()[1];
  if (environments > capacity_)
    fail("ReplayBuffer: a capacity of {} is too small for {} environments", capacity_, environments);
  const auto leaves = steps.items(all_leaves);
  if (leaves.empty()) fail("ReplayBuffer: the batch has no tensors");
  for (const auto& [key, value] : leaves) {
    if (!value.is<Tensor>())
      fail(R"(ReplayBuffer: "{}" is {}, and a buffer holds only tensors; exclude() it)", key, value.type_name());
  }
  check_keys(steps);
  const std::int64_t count = capacity_ / environments * environments;
  const TensorOptions counts = {DType::i64, options_.device};
  TensorDict rows = rebatch(steps, 2, {count}, [&](const Tensor& x) {
    return empty(with_front(x.shape(), 2, {count}), {x.dtype(), options_.device});
  });
  const Value done = rows.get(options_.done_key, none);
  if (done.is<Tensor>() && done.numel() == count) {
    // In f32, since that compares fastest.
    ages_ = full({whole_blocks(count, ages_in_a_block)}, -1, {DType::f32, options_.device});
    next_ages_ = zeros({environments}, counts);
  }
  next_ = zeros({}, counts), filled_ = zeros({}, counts);
  rows_ = std::move(rows), environments_ = environments;
}

Tensor ReplayBuffer::add(const TensorDict& step) {
  if (step.batch_dims() > 1)
    fail("ReplayBuffer: add takes a batch size of [] or [environments], got {}; use extend", step.batch_size());
  return squeeze(extend(step.unsqueeze(0)), 0);
}

Tensor ReplayBuffer::extend(const TensorDict& steps) {
  if (steps.batch_dims() != 1 && steps.batch_dims() != 2) {
    fail("ReplayBuffer: extend takes a batch size of [time] or [time, environments], got {}; give the TensorDict one",
         steps.batch_size());
  }
  const NoGrad no_grad;
  if (steps.numel() == 0) return empty(steps.batch_size(), {DType::i64, options_.device});
  const TensorDict grid = (steps.batch_dims() == 1 ? steps.unsqueeze(1) : steps).to(options_.device);
  if (environments_ == 0) make_room(grid);
  if (grid.batch_size()[1] != environments_) {
    fail(
        "ReplayBuffer: it holds {} environments, but the batch has {}; extend takes [time, environments], and add "
        "[environments]",
        environments_, grid.batch_size()[1]);
  }
  check_like(rows_, grid);

  const std::int64_t room = rows_.numel(), count = grid.numel();
  const Tensor indices = (next_ + arange(count, next_.options())) % room;
  // Of more steps than fit, the first would only be overwritten.
  const Slice kept(std::max<std::int64_t>(count - room, 0), none);
  rows_.set_at(indices[kept], grid.flatten()[kept]);
  if (ages_.defined()) note_ages(reshape(grid[options_.done_key], grid.batch_size()) != 0, indices[kept]);
  next_.copy_((next_ + count) % room);
  filled_.copy_(clamp_max(filled_ + count, room));
  on_write(indices[kept]);
  return view(indices, steps.batch_size());
}

/// `done` is [time, environments], and `indices` are those of its last rows.
void ReplayBuffer::note_ages(const Tensor& done, const Tensor& indices) const {
  Tensor ages = unsqueeze(next_ages_, 0);
  if (done.size(0) > 1) {
    // The steps of one episode have the same number of ends before them.
    const Tensor ends = to(t(done), DType::i64), episodes = cumsum(ends, 1) - ends;
    const Tensor starts = t(searchsorted(episodes, episodes));
    ages = unsqueeze(arange(done.size(0), starts.options()), 1) - where(starts == 0, -ages, starts);
  }
  ages_.index_put_({indices}, to(flatten(ages)[Slice(-indices.numel(), none)], DType::f32));
  next_ages_.copy_(where(done[-1], 0, ages[-1] + 1));
}

void ReplayBuffer::clear() {
  environments_ = 0, rows_ = {};
  next_ = filled_ = ages_ = next_ages_ = {};
}

const TensorDict& ReplayBuffer::rows(const char* op) const {
  if (environments_ == 0) fail("{}: the buffer is empty; add some steps first", op);
  return rows_;
}

TensorDict ReplayBuffer::sample(std::int64_t batch_size) const {
  check_count("sample", "the batch size", batch_size);
  const TensorDict& all = rows("sample");
  return all[randint(filled_, {batch_size}, {.generator = options_.generator})];
}

TensorDict ReplayBuffer::sample_slices(std::int64_t count, std::int64_t length) const {
  constexpr const char* op = "sample_slices";
  check_count(op, "the count", count), check_count(op, "the length", length);
  const std::int64_t room = rows(op).numel();
  if (!ages_.defined()) {
    fail(R"({}: the rows need one flag each in "{}", to mark the ends of episodes; name another entry as done_key)", op,
         options_.done_key.path());
  }
  if (length > longest_slice) fail("{}: a slice has at most {} steps, got {}", op, longest_slice, length);
  if (length > room / environments_)
    fail("{}: slices of {} steps do not fit a ring of {} for each environment", op, length, room / environments_);

  // A slice may end where enough of an episode came before, unless those steps have been overwritten.
  const Tensor can_end = ages_ >= length - 1, blocks = view(can_end, {-1, ages_in_a_block});
  can_end.index_put_({(next_ + arange((length - 1) * environments_, next_.options())) % room}, false);
  const Tensor sums = sum(blocks, 1);
  check_bounds(op, sum(sums), 1, INT64_MAX, "{0}: the buffer holds no {3} successive steps of one episode", length);
  const Tensor chosen = draw_positions(sums, count, options_.generator);
  const Tensor ends = ages_in_a_block * unsqueeze(chosen, 1) + draw_positions(blocks[chosen], 1, options_.generator);
  return rows_[(ends + environments_ * arange(1 - length, 1, next_.options())) % room];
}

std::int64_t ReplayBuffer::size() const { return environments_ == 0 ? 0 : filled_.item<std::int64_t>(); }

TensorDict ReplayBuffer::contents() const {
  const TensorDict& all = rows("contents");
  const std::int64_t count = size();
  return all[(next_ + arange(count, next_.options())) % count].reshape({-1, environments_});
}

TensorDict ReplayBuffer::state_dict() const {
  TensorDict state = {{"capacity", capacity_}, {"environments", environments_}};
  if (environments_ == 0) return state;
  return state.set("rows", rows_[Slice(0, size())]).set("next", next_.item<std::int64_t>());
}

void ReplayBuffer::load_state_dict(const TensorDict& state) {
  if (const auto saved = state.get("capacity").as<std::int64_t>(); saved != capacity_) {
    fail(
        "load_state_dict: the buffer has a capacity of {}, but the state one of {}; to resize a buffer, extend a new "
        "one with its contents()",
        capacity_, saved);
  }
  if (state.contains("weights"))
    fail("load_state_dict: the state has priorities, so it needs a PrioritizedReplayBuffer");
  ReplayBuffer loaded(capacity_, options_);
  if (const auto environments = state.get("environments").as<std::int64_t>(); environments != 0) {
    const TensorDict held = state.child("rows");
    const auto next = state.get("next").as<std::int64_t>();
    const std::int64_t room = capacity_ / std::max<std::int64_t>(environments, 1) * environments, count = held.numel();
    if (environments < 0 || held.batch_dims() != 1 || count == 0 || count > room || count % environments != 0 ||
        (count < room ? next != count : next < 0 || next >= room || next % environments != 0)) {
      fail("load_state_dict: the state is damaged: it has rows of batch size {} for {} environments, and goes on at {}",
           held.batch_size(), environments, next);
    }
    check_keys(held);
    // Each row goes back to its place, the oldest first, so that their ages come out right.
    const TensorDict steps = held.reshape({count / environments, environments});
    loaded.make_room(steps);
    loaded.next_.fill_(next % count);
    loaded.extend(steps[Slice(next / environments, none)]);
    loaded.extend(steps[Slice(0, next / environments)]);
  }
  *this = std::move(loaded);
}

}  // namespace sheaf
