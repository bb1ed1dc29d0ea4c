// Loading 1 GiB should peak at no more than 1.1 GiB, and ten times the tensors should take ten times as long. The files
// are in the page cache.

#include <malloc.h>
#include <zip.h>

#include <fstream>

#include "bench/workloads.h"
#include "tests/support/scratch.h"

namespace sheaf::bench {
namespace {

using Path = std::filesystem::path;
using Writer = std::function<void(const Path&)>;

constexpr std::int64_t floats_in_a_gibibyte = 1 << 28;

/// Zeros, in two columns.
void write_npy(const Path& path, std::int64_t floats, const char* type = "<f4", const char* is_fortran = "False") {
  std::string header = std::string("{'descr': '") + type + "', 'fortran_order': " + is_fortran + ", 'shape': (" +
                       std::to_string(floats / 2) + ", 2)}";
  header.resize(118, ' ');
  std::ofstream(path, std::ios::binary) << std::string("\x93NUMPY\1\0\x76\0", 10) << header;
  std::filesystem::resize_file(path, 128 + 4 * static_cast<std::uint64_t>(floats));
}

void write_npz(const Path& path, int arrays, std::int64_t floats, int method) {
  const Path member = path.string() + ".npy";
  write_npy(member, floats);
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE, nullptr);
  for (int i = 0; i < arrays; ++i) {
    zip_file_add(archive, (std::to_string(i) + ".npy").c_str(), zip_source_file(archive, member.c_str(), 0, -1), 0);
    zip_set_file_compression(archive, static_cast<zip_uint64_t>(i), method, 1);
  }
  if (zip_close(archive) != 0) throw Error(zip_strerror(archive));
}

void write_safetensors(const Path& path, int tensors, std::int64_t floats, bool are_tied = false) {
  TensorDict td;
  for (int i = 0; i < tensors; ++i) td.set(std::to_string(i), are_tied && i > 0 ? td["0"] : ones({floats}));
  save(td, path);
}

/// The most that the whole process has had in memory since the last call.
double take_peak_gibibytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  double kibibytes = 0;
  status >> kibibytes;
  std::ofstream("/proc/self/clear_refs") << 5;
  return kibibytes / (1 << 20);
}

void add_gibibyte(const std::string& name, const Writer& write, const LoadOptions& options = {}) {
  benchmark::RegisterBenchmark(("load_gibibyte/" + name).c_str(),
                               [=](benchmark::State& state) {
                                 const test::ScratchFolder folder;
                                 write(folder / "f");
                                 empty_cache({});
                                 malloc_trim(0);  // What earlier work has freed would count towards the peak.
                                 take_peak_gibibytes();
                                 while (state.KeepRunning()) benchmark::DoNotOptimize(load(folder / "f", options));
                                 state.counters["peak_GiB"] = take_peak_gibibytes();
                                 empty_cache({});
                               })
      ->Iterations(1)
      ->Unit(benchmark::kMillisecond)
      ->UseRealTime();
}

void add_many(const std::string& name, int count, const Writer& write) {
  add(name, {{count}}, [=](const Run& run) {
    const test::ScratchFolder folder;
    write(folder / "f");
    run.measure([&] { return load(folder / "f", {.device = run.device}); });
  });
}

}  // namespace

void add_files() {
  constexpr std::int64_t all = floats_in_a_gibibyte;
  add_gibibyte("safetensors", [](const Path& path) { write_safetensors(path, 100, all / 100); });
  // Each is just over 8 MiB, which is the worst fit for huge pages.
  add_gibibyte("safetensors_uneven", [](const Path& path) { write_safetensors(path, 127, all / 127); });
  add_gibibyte("safetensors_tied", [](const Path& path) { write_safetensors(path, 2, all / 2, true); });
  add_gibibyte("safetensors_mapped", [](const Path& path) { write_safetensors(path, 100, all / 100); }, {.mmap = true});
  add_gibibyte("npy", [](const Path& path) { write_npy(path, all); });
  add_gibibyte("npy_fortran_big_endian", [](const Path& path) { write_npy(path, all, ">f4", "True"); });
  add_gibibyte("npz", [](const Path& path) { write_npz(path, 1, all, ZIP_CM_STORE); });
  add_gibibyte("npz_compressed", [](const Path& path) { write_npz(path, 1, all, ZIP_CM_DEFLATE); });
  for (const int count : {10'000, 100'000}) {
    add_many("load_safetensors", count, [=](const Path& path) { write_safetensors(path, count, 2); });
    add_many("load_npz", count, [=](const Path& path) { write_npz(path, count, 2, ZIP_CM_STORE); });
  }
}

}  // namespace sheaf::bench
