#include <cuda_runtime.h>

#include <cmath>
#include <stdexcept>
#include <string>

#include "cuda_pendulums.h"

namespace {

using Rod = CudaPendulums::Rod;

constexpr float pi = 3.14159265F, gravity = 10, dt = 0.05F, max_speed = 8, max_torque = 2;

/// On [-1, 1): a counter, and a hash of it.
__device__ float uniform(Rod& rod) {
  std::uint32_t bits = rod.random += 0x9e3779b9U;
  bits = (bits ^ bits >> 16) * 0x85ebca6bU;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
  return static_cast<float>(bits >> 8) * 0x1p-23F - 1;
}

__device__ void observe(const Rod& rod, float* obs) {
  obs[0] = cosf(rod.angle);
  obs[1] = sinf(rod.angle);
  obs[2] = rod.speed;
}

__device__ void begin_episode(Rod& rod) {
  rod.angle = pi * uniform(rod);
  rod.speed = uniform(rod);
  rod.earned = 0;
  rod.time = 0;
}

__global__ void start_kernel(Rod* rods, int count, std::uint32_t seed) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i >= count) return;
  Rod& rod = rods[i] = {};
  rod.random = seed * 65537U + static_cast<std::uint32_t>(i);
  begin_episode(rod);
  observe(rod, rod.obs);
}

__global__ void step_kernel(Rod* rods, int count) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i >= count) return;
  Rod& rod = rods[i];
  const float torque = fminf(fmaxf(rod.torque, -max_torque), max_torque), tilt = remainderf(rod.angle, 2 * pi);
  rod.reward = -(tilt * tilt + 0.1F * rod.speed * rod.speed + 0.001F * torque * torque);
  rod.earned += rod.reward;
  rod.speed = fminf(fmaxf(rod.speed + (1.5F * gravity * sinf(rod.angle) + 3 * torque) * dt, -max_speed), max_speed);
  rod.angle += rod.speed * dt;
  observe(rod, rod.next_obs);
  if (++rod.time == CudaPendulums::episode_length) {
    rod.episode_return = rod.earned;
    begin_episode(rod);
  }
  observe(rod, rod.obs);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CudaPendulums: ") + cudaGetErrorString(status));
}

/// A thread for each pendulum.
template <class... Arguments>
void launch(void (*kernel)(Rod*, int, Arguments...), cudaStream_t stream, Rod* rods, int count, Arguments... more) {
  cudaLaunchConfig_t config{};
  config.blockDim = dim3(64);
  config.gridDim = dim3(static_cast<unsigned>(count + 63) / 64);
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, rods, count, more...));
}

}  // namespace

CudaPendulums::CudaPendulums(int count, std::uint64_t seed, int device) : count_(count) {
  check(cudaSetDevice(device));
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  stream_.reset(stream, cudaStreamDestroy);
  void* memory = nullptr;
  check(cudaMalloc(&memory, static_cast<std::size_t>(count) * sizeof(Rod)));
  rods_.reset(static_cast<Rod*>(memory), cudaFree);
  launch(start_kernel, stream, rods(), count, static_cast<std::uint32_t>(seed));
}

void CudaPendulums::step(cudaStream_t stream) const { launch(step_kernel, stream, rods(), count_); }
