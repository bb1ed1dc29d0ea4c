// Works on folders of models for tools/check_onnx.py. Beside NAME.onnx, NAME.in has inputs, and NAME.out has outputs or
// NAME.error a refusal.
//
//   onnx_bridge run FOLDER DEVICE      runs each model, twice, since the first run plans the others
//   onnx_bridge export FOLDER DEVICE   exports each of the table's cases

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/onnx/exported_cases.h"

using namespace sheaf;
namespace fs = std::filesystem;

namespace {

void or_refusal(const std::string& stem, const std::function<TensorDict()>& outputs) {
  try {
    save(outputs(), stem + ".out");
  } catch (const Error& error) {
    std::ofstream(stem + ".error") << error.what();
  }
}

void run_models(const fs::path& folder, Device device) {
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(folder), {})) {
    if (path.extension() != ".onnx") continue;
    const std::string stem = folder / path.stem();
    or_refusal(stem, [&] {
      const nn::OnnxModule module = nn::load_onnx(path);
      module.to(device);
      module(load(stem + ".in", {.device = device}));
      return module(load(stem + ".in", {.device = device})).select(module.out_keys());
    });
  }
}

void export_cases(const fs::path& folder, Device device) {
  for (const test::KeyedCase& row : test::keyed_cases(device)) {
    std::string name = row.name;
    std::ranges::replace(name, '/', '|');
    const std::string stem = folder / name;
    or_refusal(stem, [&] {
      nn::save_onnx(row.module, row.example, stem + ".onnx");
      save(row.inputs(9), stem + ".in");
      return row.module(row.inputs(9)).select(row.module.out_keys());
    });
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw Error("usage: onnx_bridge run|export FOLDER DEVICE");
    (std::string_view(argv[1]) == "run" ? run_models : export_cases)(argv[2], Device(argv[3]));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
