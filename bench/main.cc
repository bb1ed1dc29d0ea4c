// Takes Google Benchmark's flags. With SHEAF_BENCH_RECORD set to a folder, each workload also saves its inputs and
// results there, for the peers to be checked against.

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "bench/workloads.h"

namespace sheaf::bench {
namespace {

void add_tensors(const Value& value, TensorDict& results) {
  if (value.is<Tensor>()) {
    results.set(std::to_string(results.keys().size()), value);
  } else if (const auto* td = value.get_if<TensorDict>()) {
    for (const Item& item : td->items()) add_tensors(item.value, results);
  } else if (value.is<Tuple>()) {
    for (const Value& element : value.as<Tuple>()) add_tensors(element, results);
  }
}

}  // namespace

int Run::warm_up(const std::function<Value()>& step, const TensorDict& inputs) const {
  const char* folder = std::getenv("SHEAF_BENCH_RECORD");  // NOLINT(concurrency-mt-unsafe)
  TensorDict record = folder != nullptr ? TensorDict({{"inputs", inputs.detach().clone()}}) : TensorDict(), results;
  // The second loss of a training step depends on the first's gradients and update.
  step();
  const Value result = step();
  if (folder != nullptr) {
    add_tensors(result, results);
    save(record.set("results", results), folder + ("/" + name + ".safetensors"));
  }
  // A CapturedStep has yet to record itself.
  for (int i = 0; i < (device.is_cuda() || name.starts_with("captured") ? 2 : 0); ++i) step();
  if (device.is_cpu()) return 1;

  synchronize(device);
  const auto start = std::chrono::steady_clock::now();
  step();
  synchronize(device);
  const std::chrono::duration<double> once = std::chrono::steady_clock::now() - start;
  return static_cast<int>(std::clamp(std::chrono::milliseconds(20) / once, 1.0, 100.0));
}

void add(const std::string& name, const std::vector<Shape>& sizes, const std::function<void(const Run&)>& workload,
         int gpus) {
  std::vector<Device> devices = {Device()};
  if (gpu::device_count() >= gpus) devices.push_back(Device::cuda());
  for (const Device device : devices) {
    for (const Shape& size : sizes) {
      std::string label;
      for (const std::int64_t extent : size) label.append(label.empty() ? "" : "x").append(std::to_string(extent));
      const auto run = [=](benchmark::State& state) {
        empty_cache(device);
        manual_seed(0);
        workload({state, name + "-" + label, size, device});
      };
      benchmark::RegisterBenchmark(
          std::string(name).append("/").append(label).append(device.is_cuda() ? "/cuda" : "/cpu").c_str(), run)
          ->Unit(benchmark::kMicrosecond)
          ->UseRealTime();
    }
  }
}

}  // namespace sheaf::bench

int main(int argc, char** argv) {
  using namespace sheaf;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  set_num_threads(1);
  benchmark::AddCustomContext("sheaf", std::string(cpu_capability()) + ", one thread, f32");
  bench::add_elementwise();
  bench::add_kernels();
  bench::add_matmul();
  bench::add_policies();
  bench::add_tensordict();
  bench::add_edits();
  bench::add_gather();
  bench::add_files();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
