#include "support/flags.h"

#include <fmt/format.h>
#include <sheaf/mpi.h>
#include <sheaf/ops/creation.h>
#include <sheaf/random.h>
#include <sheaf/runtime.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <filesystem>

#include "environments/tasks.h"

namespace {

/// Plain decimal digits only: by itself, CLI11 reads "010" as 8 and "-1" as the largest unsigned number.
CLI::Validator whole_number(std::uint64_t lowest, std::uint64_t highest) {
  const auto check = [=](std::string& text) {
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || end != text.data() + text.size() || value < lowest || value > highest) {
      return fmt::format(R"(needs a whole number from {} to {}, got "{}")", lowest, highest, text);
    }
    text = std::to_string(value);
    return std::string();
  };
  return {check, ""};
}

/// In any case, and with or without Gymnasium's version.
std::string task_named(const std::string& given) {
  const std::string wanted = CLI::detail::to_lower(CLI::detail::trim_copy(given));
  std::string names = "Pendulum";
  if (wanted == "pendulum" || wanted == "pendulum-v1") return names;
  for (const Task& task : tasks) {
    const std::string name(task.name);
    if (wanted == CLI::detail::to_lower(name) || wanted == CLI::detail::to_lower(name) + "-v5")
      return std::string(task.name);
    names += ", " + name;
  }
  throw sheaf::Error(
      fmt::format(R"(--env: there is no task "{}"; there are {}, the robots as in Gymnasium's v5)", given, names));
}

std::vector<sheaf::Device> choose_devices(const std::vector<std::string>& names) {
  std::vector<sheaf::Device> devices;
  try {
    for (const std::string& name : names)
      sheaf::empty({}, {.device = devices.emplace_back(CLI::detail::trim_copy(name))});
  } catch (const sheaf::Error& error) {
    throw sheaf::Error(std::string("--devices: ") + error.what());
  }
  for (int i = 0; names.empty() && i < sheaf::gpu::device_count(); ++i) devices.push_back(sheaf::Device::cuda(i));
  if (devices.empty()) devices.emplace_back();
  return devices;
}

/// The ranks on a machine take its devices in turn.
void join_ranks(Flags& flags) {
  flags.group = sheaf::mpi::world();
  if (flags.group.size() == 1) return;
  const sheaf::Device device = flags.devices[static_cast<std::size_t>(flags.group.local_rank()) % flags.devices.size()];
  if (device.is_cuda() && device != flags.group.device()) {
    throw sheaf::Error("--devices: ranks take the GPUs in order; choose others with CUDA_VISIBLE_DEVICES");
  }
  flags.devices = {device};
  flags.seed += 1'000'003 * static_cast<std::uint64_t>(flags.group.rank());
}

/// Now, so that a bad folder does not cost a training run.
void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (!error && access(path.c_str(), W_OK) != 0) error = {errno, std::generic_category()};
  if (error) throw sheaf::Error(fmt::format(R"(--out: cannot write to the folder "{}": {})", path, error.message()));
}

void announce(const std::string& title, const Flags& flags) {
  std::string devices;
  for (const sheaf::Device device : flags.devices) devices += (devices.empty() ? "" : ", ") + to_string(device);
  if (flags.devices[0].is_cpu()) devices += fmt::format(" ({}, threads: {})", sheaf::cpu_capability(), flags.threads);
  if (flags.group.size() > 1) devices += fmt::format(", as rank 0 of {}", flags.group.size());
  fmt::print("{}{} on {}, seed {}\n", title, flags.env.empty() ? "" : " on " + flags.env, devices, flags.seed);
#ifdef GPUS_ARE_SIMULATED
  if (flags.devices[0].is_cuda())
    fmt::print("These GPUs are SIMULATED on the CPU. The speeds below say nothing about a real one.\n");
#endif
}

}  // namespace

int run_example(int argc, char** argv, const std::string& title, Flags defaults,
                const std::function<void(const Flags&)>& example, const std::vector<OwnFlag>& own) {
  Flags flags = std::move(defaults);
  std::vector<std::string> devices;
  CLI::App app(title);
  for (const auto& [name, help, target] : own) {
    if (std::holds_alternative<bool*>(target)) {
      app.add_flag(name, *std::get<bool*>(target), std::string(help));
    } else {
      app.add_option(name, *std::get<std::string*>(target), help)->required();
    }
  }
  const bool takes_task = !flags.env.empty();
  if (takes_task) {
    app.add_option("--env", flags.env, "Pendulum, HalfCheetah, Hopper, Walker2d or InvertedPendulum")
        ->capture_default_str();
    app.add_option("--model", flags.model, "A MuJoCo model of your own robot, for the task of --env");
  }
  app.add_option("--devices", devices, "Such as cuda:0,cuda:1 or cpu:0,cpu:1. Default: the GPUs if any, else cpu:0")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--seed", flags.seed, "One seed gives one result")
      ->transform(whole_number(0, UINT64_MAX))
      ->capture_default_str();
  app.add_option("--steps", flags.steps,
                 takes_task ? "Steps to train for. For a robot, the default is a million" : "Steps to train for")
      ->transform(whole_number(1, 1'000'000'000'000))
      ->capture_default_str();
  app.add_option("--threads", flags.threads, "CPU threads for large ops")
      ->transform(whole_number(1, 1024))
      ->capture_default_str();
  app.add_option("--out", flags.out,
                 takes_task ? "The folder for what is saved. For a robot, the default ends in its name"
                            : "The folder for what is saved")
      ->capture_default_str();
  try {
    app.parse(argc, argv);
    if (takes_task) flags.env = task_named(flags.env);
    if (flags.has_robot() && app.count("--steps") == 0) flags.steps = 1'000'000;
    if (flags.has_robot() && app.count("--out") == 0) flags.out += "-" + flags.env;
    if (takes_task && app.count("--model") > 0 && (!flags.has_robot() || flags.model.empty()))
      throw sheaf::Error("--model: it takes a file, and needs a robot's task too, as in --env Hopper");
    flags.devices = choose_devices(devices);
    join_ranks(flags);
    if (flags.group.rank() == 0) make_folder(flags.out);
    sheaf::manual_seed(flags.seed);
    sheaf::set_num_threads(flags.threads);
    if (flags.group.rank() == 0) announce(title, flags);
    example(flags);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
