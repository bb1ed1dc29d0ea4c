#include "tests/parallel/thread_ranks.h"

#include <gtest/gtest.h>
#include <sheaf/ops.h>

#include <deque>
#include <map>
#include <thread>

#include "parallel/distributed/world.h"

namespace sheaf::test {
namespace {

using parallel::ReduceOp;

thread_local std::size_t started = 0;

struct Post {
  std::mutex mutex;
  /// By sender and receiver.
  std::map<std::pair<int, int>, std::deque<std::string>> messages;
  /// The n-th collective's buffers, by rank.
  std::map<std::size_t, std::map<int, Tensor>> collectives;
  std::size_t finished = 0;
};

class ThreadTransport final : public detail::Transport {
 public:
  explicit ThreadTransport(Post& post) : post_(post) {}

  void send_to_others(const std::string& message) override {
    const std::lock_guard lock(post_.mutex);
    for (int other = 0; other < size; ++other) {
      if (other != rank) post_.messages[{rank, other}].push_back(message);
    }
  }

  std::optional<std::string> receive(int from) override {
    const std::lock_guard lock(post_.mutex);
    auto& queue = post_.messages[{from, rank}];
    if (queue.empty()) return std::nullopt;
    std::string message = std::move(queue.front());
    queue.pop_front();
    return message;
  }

  void start_all_reduce(const Tensor& buffer, ReduceOp op) override {
    arrive(buffer, [&](const Tensor& all) {
      return op == ReduceOp::sum ? all.sum(0) : (op == ReduceOp::max ? all.amax(0) : all.amin(0));
    });
  }

  void start_broadcast(const Tensor& buffer, int root) override {
    arrive(root == rank ? buffer : buffer.zero_(), [&](const Tensor& all) { return all[root]; });
  }

  bool is_idle() override {
    const std::lock_guard lock(post_.mutex);
    return post_.finished >= started;
  }

 private:
  /// The last rank to arrive does the work.
  void arrive(const Tensor& buffer, const std::function<Tensor(const Tensor&)>& result_of) {
    const std::lock_guard lock(post_.mutex);
    auto& buffers = post_.collectives[started++];
    buffers[rank] = buffer;
    if (std::ssize(buffers) < size) return;
    std::vector<Tensor> all;
    for (const auto& [owner, own] : buffers) all.push_back(own.cpu());
    const Tensor result = result_of(stack(all));
    for (const auto& [owner, own] : buffers) own.copy_(result);
    post_.collectives.erase(post_.finished++);
  }

  Post& post_;
};

}  // namespace

std::size_t collectives_started_here() { return started; }

void run_ranks(const std::vector<Device>& devices, const std::function<void(const parallel::ProcessGroup&)>& body,
               double timeout_seconds) {
  Post post;
  std::vector<std::jthread> threads;
  threads.reserve(devices.size());
  for (const Device device : devices) {
    threads.emplace_back([&, device, rank = static_cast<int>(threads.size())] {
      auto transport = std::make_unique<ThreadTransport>(post);
      transport->rank = transport->local_rank = rank;
      transport->size = static_cast<int>(devices.size());
      const parallel::ProcessGroupOptions options = {std::chrono::duration<double>(timeout_seconds), device};
      try {
        body(detail::WorldAccess::group_of(std::make_shared<detail::World>(std::move(transport), options)));
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << rank << ": " << error.what();
      }
    });
  }
}

}  // namespace sheaf::test
