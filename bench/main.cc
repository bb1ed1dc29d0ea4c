#include "bench/workloads.h"

void sheaf::bench::add(const std::string& name, const Shape& sizes, Device device,
                       const std::function<void(benchmark::State&)>& workload) {
  std::string label;
  for (const std::int64_t size : sizes) label.append(label.empty() ? "" : "x").append(std::to_string(size));
  benchmark::RegisterBenchmark((name + "/" + label + (device.is_cuda() ? "/cuda" : "/cpu")).c_str(), workload)
      ->Unit(benchmark::kMicrosecond)
      ->UseRealTime();
}

int main(int argc, char** argv) {
  using namespace sheaf;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  set_num_threads(1);
  benchmark::AddCustomContext("sheaf", std::string(cpu_capability()) + ", one thread, f32");
  std::vector<Device> devices = {Device()};
  if (gpu::is_available()) devices.push_back(Device::cuda());
  for (const Device device : devices) {
    for (const auto add_some :
         {bench::add_extractor, bench::add_training, bench::add_matmul, bench::add_gather, bench::add_files})
      add_some(device);
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
