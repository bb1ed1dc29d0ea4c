#pragma once

// Pendulum as a GPU simulator. It stands for your own, so it knows nothing of sheaf and owns its memory.

#include <cstdint>
#include <memory>

struct CUstream_st;

class CudaPendulums {
 public:
  static constexpr int episode_length = 200;

  /// One pendulum, in device memory. Its arrays are the cosine and sine of the angle, and the angular velocity.
  struct Rod {
    /// To be written before each step.
    float torque;
    /// What the policy sees now: after the last step of an episode, the start of the next.
    float obs[3];
    /// What the last step led to, and earned.
    float next_obs[3], reward;
    /// That of the last whole episode.
    float episode_return;

    float angle, speed, earned;
    std::uint32_t time, random;
  };

  /// Queues the first episodes' start on the simulator's own stream.
  CudaPendulums(int count, std::uint64_t seed, int device);

  /// Queues one step on `stream`.
  void step(CUstream_st* stream) const;

  Rod* rods() const { return rods_.get(); }
  CUstream_st* stream() const { return stream_.get(); }

 private:
  int count_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<Rod> rods_;
};
