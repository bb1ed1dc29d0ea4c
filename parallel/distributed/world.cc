#include "parallel/distributed/world.h"

#include <algorithm>
#include <thread>

#include "core/base/fail.h"
#include "core/kernels/convert.h"
#include "core/ops/collective.h"
#include "core/tensor/impl.h"
#include "sheaf/ops.h"
#include "sheaf/runtime.h"

namespace sheaf::detail {
namespace {

/// A message is one of these, the op, a zero byte, and then the payload or the error.
enum Status : char { present = 'p', failed = 'f', gone = 'g' };

constexpr std::size_t largest_message = std::size_t{1} << 30;

std::string message_of(Status status, const std::string& op, const std::string& text) {
  return static_cast<char>(status) + op + '\0' + text;
}
std::string op_of(const std::string& message) { return message.substr(1, message.find('\0') - 1); }
std::string text_of(const std::string& message) { return message.substr(message.find('\0') + 1); }

}  // namespace

World::World(std::unique_ptr<Transport> transport, const parallel::ProcessGroupOptions& options)
    : transport_(std::move(transport)), timeout_(options.timeout) {
  if (!(timeout_.count() > 0)) fail("ProcessGroup: the timeout must be positive, got {} s", timeout_.count());
  // A scheduler may show each rank only its own GPU.
  device_ = options.device ? *options.device
                           : (gpu::is_available() ? Device::cuda(local_rank() % gpu::device_count()) : Device());
}

World::~World() { leave(); }

bool World::leave() noexcept {
  const std::unique_lock lock(*mutex_, std::try_to_lock);
  if (!lock || !failure_.empty()) return false;
  try {
    failure_ = "this rank has left";
    if (size() > 1) transport_->send_to_others(message_of(gone, "", ""));
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

std::unique_lock<std::recursive_mutex> World::enter(const char* op) {
  std::unique_lock lock(*mutex_);
  if (!failure_.empty()) fail("{}: the group is broken, so restart the job; the cause was: {}", op, failure_);
  if (size() > 1) notify(&Observer::on_peers, shared_from_this());
  return lock;
}

void World::give_up(const std::string& op, const std::string& reason) {
  failure_ = fmt::format("{}: {} (on rank {})", op, reason, rank());
  throw Error(failure_);
}

void World::await(const std::string& op, const std::function<bool()>& is_done,
                  const std::function<std::string()>& missing) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  while (true) {
    try {
      if (is_done()) return;
    } catch (const Error& error) {
      give_up(op, error.what());
    }
    const auto waited = Clock::now() - start;
    if (waited > timeout_) give_up(op, fmt::format("{} within the timeout of {} s", missing(), timeout_.count()));
    // MPI only moves while it is polled, so a rank sleeps only once it is clearly waiting for a slow one.
    waited < std::chrono::milliseconds(100) ? std::this_thread::yield()
                                            : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

std::vector<std::string> World::roll_call(const std::string& op, const std::function<std::string()>& prepare) {
  if (size() == 1) return {prepare()};
  std::vector<std::string> messages(static_cast<std::size_t>(size()));
  std::string& own = messages[static_cast<std::size_t>(rank())];
  std::exception_ptr own_error;
  try {
    own = message_of(present, op, prepare());
    if (own.size() > largest_message)
      fail("{}: what is not a tensor takes {} bytes, over the limit of {}", op, own.size(), largest_message);
  } catch (const std::exception& error) {
    own = message_of(failed, op, error.what());
    own_error = std::current_exception();
  } catch (...) {
    own = message_of(failed, op, "it threw something that is not a std::exception");
    own_error = std::current_exception();
  }
  transport_->send_to_others(own);
  ++meetings_;

  const auto has_heard_all = [&] {
    for (int other = 0; other < size(); ++other) {
      std::string& message = messages[static_cast<std::size_t>(other)];
      if (message.empty()) message = transport_->receive(other).value_or("");
      if (message.starts_with(gone)) fail("rank {} has exited", other);
    }
    // With no collective under way this waits for our own messages, which might otherwise lie unsent.
    const bool is_idle = transport_->is_idle();
    return std::count(messages.begin(), messages.end(), "") == 0 && (is_idle || has_started_collectives_);
  };
  await(op, has_heard_all, [&] {
    std::string silent;
    for (std::size_t other = 0; other < messages.size(); ++other) {
      if (messages[other].empty()) silent += fmt::format("{}rank {}", silent.empty() ? "" : ", ", other);
    }
    return silent.empty() ? "another rank did not take our message" : silent + " did not answer";
  });

  for (std::size_t other = 1; other < messages.size(); ++other) {
    if (op_of(messages[other]) == op_of(messages[0])) continue;
    const std::string reason =
        fmt::format("rank 0 is in {} but rank {} is in {}; all must make the same calls in the same order",
                    op_of(messages[0]), other, op_of(messages[other]));
    // A backward pass cannot be run again, and may have started collectives that the others will never match.
    if (std::any_of(messages.begin(), messages.end(),
                    [](const std::string& m) { return op_of(m).find("backward") != std::string::npos; }))
      give_up(op, reason);
    fail("{}: {}", op, reason);
  }
  const auto first_failed =
      std::find_if(messages.begin(), messages.end(), [](const std::string& m) { return m.starts_with(failed); });
  if (first_failed != messages.end()) {
    finish(op);
    if (own_error) std::rethrow_exception(own_error);
    fail("{}: rank {} failed: {}", op, first_failed - messages.begin(), text_of(*first_failed));
  }
  std::transform(messages.begin(), messages.end(), messages.begin(), text_of);
  return messages;
}

void World::check_device(const char* op, const Tensor& x) const {
  if (x.device().is_cuda() && x.device() != device_) {
    fail("{}: a tensor is on {}, but rank {} has {}; move it with to(group.device())", op, x.device(), rank(), device_);
  }
}

void World::connect_gpus() {
  if (gpu_ || size() == 1) return;
  const std::vector<std::string> gpus = roll_call("NCCL's start", [&] {
    if (!device_.is_cuda()) fail("another rank has tensors on a GPU, but this one's device is {}", device_);
    return identity_of_gpu(device_);
  });
  for (auto later = gpus.begin(); later != gpus.end(); ++later) {
    const auto earlier = std::find(gpus.begin(), later, *later);
    if (earlier == later) continue;
    fail(
        "ProcessGroup: ranks {} and {} have the same GPU, but NCCL needs one for each rank; start no more ranks on a "
        "machine than it has GPUs, or keep the tensors on the CPU",
        earlier - gpus.begin(), later - gpus.begin());
  }
  try {
    gpu_ = make_nccl_rank(device_, rank(), size(), timeout_,
                          [&](const std::string& id) { return roll_call("NCCL's start", [&] { return id; })[0]; });
  } catch (const Error& error) {
    give_up("ProcessGroup", error.what());
  }
}

void World::start_all_reduce(const Tensor& buffer, parallel::ReduceOp op) {
  if (size() == 1 || buffer.numel() == 0) return;
  const Tensor wide = buffer.device().is_cuda() ? buffer : to(buffer, compute_type(buffer.dtype()));
  if (!wide.is_same(buffer)) widened_.emplace_back(buffer, wide);
  const bool is_max = op == parallel::ReduceOp::max, is_min = op == parallel::ReduceOp::min;
  start_in_turn(wide, -1, is_max ? ReduceOp::max : (is_min ? ReduceOp::min : ReduceOp::sum));
}

void World::start_broadcast(const Tensor& buffer, int root) {
  if (size() > 1 && buffer.numel() > 0) start_in_turn(buffer, root, {});
}

void World::start_in_turn(const Tensor& buffer, int root, ReduceOp op) {
  auto turn = std::ranges::find(turns_, buffer.device(), &Tensor::device);
  if (turn == turns_.end()) turn = turns_.insert(turn, allocate({}, DType::u8, buffer.device()));
  has_started_collectives_ = true;
  start_collective(*this, buffer, *turn, root, op);
}

void World::run(const Collective& job) {
  // The job is all that an observer needs to see.
  const Override unseen(thread_context.observer, nullptr);
  const std::lock_guard lock(*mutex_);
  // A replay on the CPU can stop at a bad index. That rank's next collective must not be taken for this one.
  const bool waits = job.is_replayed && job.device.is_cpu();
  const std::string op = waits ? fmt::format("a replay's {}", job.name()) : "";
  if (waits) roll_call(op, [] { return ""; });

  const Tensor buffer = place_in(job.buffer.data, job.is_replayed ? nullptr : job.buffer.storage->hold(), {job.count},
                                 job.dtype, job.device);
  Collectives& carrier = job.device.is_cuda() ? static_cast<Collectives&>(*gpu_) : *transport_;
  using Op = parallel::ReduceOp;
  const Op combine = job.op == ReduceOp::max ? Op::max : (job.op == ReduceOp::min ? Op::min : Op::sum);
  job.root < 0 ? carrier.start_all_reduce(buffer, combine) : carrier.start_broadcast(buffer, job.root);
  if (job.device.is_cpu()) transport_->is_idle();
  if (!waits) return;
  has_started_collectives_ = true;
  finish(op);
}

std::vector<std::string> World::vote(const std::function<std::string()>& own) {
  const auto lock = enter("CapturedStep");
  return roll_call("CapturedStep", [&] {
    if (gpu_) gpu_->require_health();
    return own();
  });
}

void World::meet_after_capture() noexcept {
  constexpr const char* op = "the end of a CapturedStep's function";
  for (int tries = 0; tries < 2; ++tries) {
    try {
      const auto lock = enter(op);
      return void(roll_call(op, [] { return ""; }));
    } catch (const std::exception&) {
      // A rank that was elsewhere has been thrown out of its function, and comes here next. If the group is broken
      // instead, the next call says so.
    }
  }
}

void World::follow_graph() {
  if (gpu_) gpu_->follow_graph();
}

void World::finish(const std::string& op) {
  if (!std::exchange(has_started_collectives_, false)) return;
  await(
      op, [&] { return transport_->is_idle(); },
      [] { return "a rank stopped in the middle of the transfer, which did not end"; });
  for (const auto& [narrow, wide] : std::exchange(widened_, {})) narrow.copy_(wide);
  if (gpu_) gpu_->join();
}

}  // namespace sheaf::detail
