// Runs a grid: one block at a time and one thread at a time, both in a seeded, shuffled order.
//
// A thread keeps its fiber only while it waits for others. Otherwise the next thread takes it over, so a kernel
// without barriers and shuffles is a plain loop.

#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "tests/simulator/device_code.h"
#include "tests/simulator/machine.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace sheaf::simulator {
namespace {

namespace context = boost::context;

/// Gives each of 0 to `count` - 1 once, from a random start and by a random step.
class Shuffle {
 public:
  Shuffle() = default;
  Shuffle(unsigned count, std::minstd_rand& random)
      : count_(count), left_(count), at_(static_cast<unsigned>(random() % count)) {
    do {
      step_ = 1 + static_cast<unsigned>(random() % count);
    } while (std::gcd(step_, count) != 1);
  }

  bool is_done() const { return left_ == 0; }
  unsigned next() {
    --left_;
    at_ += step_;
    return at_ -= at_ >= count_ ? count_ : 0;
  }

 private:
  unsigned count_ = 0, left_ = 0, at_ = 0, step_ = 1;
};

struct Stack {
  const void* bottom = nullptr;
  std::size_t size = 0;
};

// AddressSanitizer has to be told of each change of stack.
#ifdef __SANITIZE_ADDRESS__
void leave_stack(void** saved, Stack to) { __sanitizer_start_switch_fiber(saved, to.bottom, to.size); }
void enter_stack(void* saved, Stack& from) { __sanitizer_finish_switch_fiber(saved, &from.bottom, &from.size); }
#else
void leave_stack(void** /*saved*/, Stack /*to*/) {}
void enter_stack(void* /*saved*/, Stack& /*from*/) {}
#endif

/// Calls `body` again and again, on a stack of its own.
class Fiber {
 public:
  explicit Fiber(void (*body)()) {
    context::protected_fixedsize_stack allocator(256 << 10);
    const context::stack_context memory = allocator.allocate();
    other_stack_ = {static_cast<char*>(memory.sp) - memory.size, memory.size};
    other_ = context::fiber(std::allocator_arg, context::preallocated(memory.sp, memory.size, memory), allocator,
                            [this, body](context::fiber&& caller) -> context::fiber {
                              enter_stack(nullptr, other_stack_);
                              other_ = std::move(caller);
                              for (;;) body();
                            });
  }

  /// Switches into the fiber from outside it, or out of it from inside.
  void toggle() {
    void* saved = nullptr;
    leave_stack(&saved, other_stack_);
    other_ = std::move(other_).resume();
    enter_stack(saved, other_stack_);
  }

 private:
  context::fiber other_;
  Stack other_stack_;
};

class BlockRunner {
 public:
  static BlockRunner& instance() {
    static auto& runner = *new BlockRunner;
    return runner;
  }

  void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread) {
    gridDim = {blocks, 1, 1};
    blockDim = {threads, 1, 1};
    thread_ = &thread;
    for (Shuffle order(blocks, random_); !order.is_done();) {
      blockIdx.x = order.next();
      ++block_serial;
      run_block();
    }
  }

  void wait_at_barrier(int line) {
    require(waiting_.empty() || line == barrier_line_, "the threads of a block wait at different barriers");
    barrier_line_ = line;
    waiting_.push_back(running_);
    pause();
  }

  std::uint64_t exchange(unsigned mask, std::uint64_t bits, int source, int line) {
    const auto names = [&](int lane) { return (mask >> lane & 1) != 0; };
    require(names(own_lane()), "a lane is missing from the mask of its own call");
    require(source == ballot || (source >= 0 && source < 32 && names(source)),
            "a shuffle reads a lane that its mask leaves out");
    Lane *warp = &lanes_[threadIdx.x / 32 * 32], &own = lanes_[threadIdx.x];
    own = {running_, mask, bits, 0, source, line};
    unsigned& arrived = arrived_[threadIdx.x / 32];
    arrived |= 1U << own_lane();
    if ((arrived & mask) != mask) {
      pause();
      return own.result;
    }
    arrived &= ~mask;
    std::uint64_t votes = 0;
    for (int lane = 0; lane < 32; ++lane) votes |= names(lane) && warp[lane].bits != 0 ? 1U << lane : 0;
    for (int lane = 0; lane < 32; ++lane) {
      if (!names(lane)) continue;
      Lane& other = warp[lane];
      require(other.mask == mask && other.line == line,
              "the lanes of a warp make different calls, or with different masks");
      other.result = source == ballot ? votes : warp[other.source].bits;
      if (&other != &own) ready_.push_back(other.fiber);
    }
    return own.result;
  }

 private:
  /// A thread's last call to its warp.
  struct Lane {
    Fiber* fiber;
    unsigned mask;
    std::uint64_t bits, result;
    int source, line;
  };

  void pause() {
    const unsigned thread = threadIdx.x;
    running_->toggle();
    threadIdx.x = thread;
  }

  void run_block() {
    for (unstarted_ = Shuffle(blockDim.x, random_); !unstarted_.is_done();) {
      if (idle_.empty()) idle_.push_back(&fibers_.emplace_back([] { instance().run_threads(); }));
      running_ = idle_.back();
      idle_.pop_back();
      running_->toggle();
    }
    while (!ready_.empty() || !waiting_.empty()) {
      require(!ready_.empty() || waiting_.size() == blockDim.x, "some threads of a block never reach a barrier");
      released_.clear();
      released_.swap(ready_.empty() ? waiting_ : ready_);
      for (Shuffle order(static_cast<unsigned>(released_.size()), random_); !order.is_done();) {
        running_ = released_[order.next()];
        running_->toggle();
      }
    }
    require(arrived_ == decltype(arrived_){}, "a lane that a mask names never makes that call");
  }

  void run_threads() {
    while (!unstarted_.is_done()) {
      threadIdx.x = unstarted_.next();
      (*thread_)();
    }
    idle_.push_back(running_);
    running_->toggle();
  }

  std::minstd_rand random_;
  const std::function<void()>* thread_ = nullptr;
  Shuffle unstarted_;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_, waiting_, ready_, released_;
  std::array<Lane, 1024> lanes_ = {};
  std::array<unsigned, 32> arrived_ = {};
  Fiber* running_ = nullptr;
  int barrier_line_ = 0;
};

}  // namespace

std::uint64_t exchange_in_warp(unsigned mask, std::uint64_t bits, int source, int line) {
  return BlockRunner::instance().exchange(mask, bits, source, line);
}

cudaError_t launch_grid(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.x > 1024) {
    return last_error = cudaErrorInvalidConfiguration;
  }
  require(grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1 && config.dynamicSmemBytes == 0,
          "only flat grids with static shared memory are simulated");
  return launch_work(config.stream, [blocks = grid.x, threads = block.x, thread = std::move(thread)] {
    BlockRunner::instance().run_grid(blocks, threads, thread);
  });
}

}  // namespace sheaf::simulator

// NOLINTNEXTLINE(bugprone-reserved-identifier)
void __syncthreads(int line) { sheaf::simulator::BlockRunner::instance().wait_at_barrier(line); }
