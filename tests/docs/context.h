#pragma once

// What the snippets of the manual use without making it. They are compiled, but not linked.

#include <sheaf/gpu.h>
#include <sheaf/mpi.h>
#include <sheaf/sheaf.h>

#include <iostream>

using namespace sheaf;

extern Device device;
extern std::vector<Device> devices;
extern int step, count, seed, blocks, threads;
extern double mean_return;
extern std::string path;
extern Tensor obs, loc, scale, weight, rows, torques, loss, reward, value, next_value, done, terminated, x;
extern TensorDict td, batch, my_batch, transition, buffer, demonstrations;
extern ReplayBuffer replay;
extern nn::Sequential model, network;
extern nn::TensorDictModule policy;
extern optim::Adam adam;
extern CapturedStep update;

Tensor loss_of(const TensorDict& batch, const Tensor& weight = {});
Tensor loss_of(const nn::Module& model, const TensorDict& batch);
void train_step();
void render();

// A simulator's.
struct SimulatedBody {
  float position[3], mass;
};
extern SimulatedBody* bodies;
extern float *device_torques, *state;
extern CUstream_st* my_stream;
extern gpu::Event arrived;
std::function<void(float*)> simulate(int blocks, int threads, int shared_bytes, CUstream_st* stream);
