#include "environments/robots.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <mujoco/mujoco.h>
#include <sched.h>
#include <sheaf/sheaf.h>

#include <filesystem>

#include "environments/crew.h"
#include "environments/tasks.h"

using namespace sheaf;

namespace {

using Model = std::unique_ptr<mjModel, decltype(&mj_deleteModel)>;

/// By itself, MuJoCo would end the process at an error, and write each warning to a file in the current folder.
void on_message(const mjLogMessage* message) {
  if (message->level == mjLOG_ERROR) throw Error(fmt::format("MuJoCo: {}", message->subject));
  static std::atomic<int> warnings = 0;
  if (message->level == mjLOG_WARNING && ++warnings <= 10) fmt::print(stderr, "MuJoCo warns: {}\n", message->subject);
}

Model load_model(const Task& task, const std::string& own_path) {
  const std::string path = own_path.empty() ? fmt::format("{}/{}", GYMNASIUM_MODELS, task.file) : own_path;
  const auto refusal = [&](const std::string& cause) {
    return Error(fmt::format(R"(--model: "{}": {})", path, cause));
  };
  // Nobody here can mend what it warns of in Gymnasium's files.
  mju_setLogHandler(own_path.empty() ? [](const mjLogMessage* /*message*/) {} : on_message);
  char message[2000] = {};
  Model model(mj_loadXML(path.c_str(), nullptr, message, sizeof message), &mj_deleteModel);
  mju_setLogHandler(on_message);
  if (!model) throw refusal(message);
  if (model->nq < task.least_positions || model->nu == 0) {
    throw refusal(fmt::format("{} needs at least {} joint positions and an actuator, but it has {} and {}", task.name,
                              task.least_positions, model->nq, model->nu));
  }
  for (std::int64_t i = 0; i < model->nu; ++i) {
    const double width = model->actuator_ctrlrange[2 * i + 1] - model->actuator_ctrlrange[2 * i];
    if (!(width > 0 && std::isfinite(static_cast<float>(width))))
      throw refusal(
          fmt::format("actuator {} has no ctrlrange of finite size, which the actions need as their bounds", i));
  }
  if (!(model->opt.timestep > 0))
    throw refusal(fmt::format("its timestep is {}, but must be positive", model->opt.timestep));
  if (const Numbers pose(model->qpos0, model->qpos0 + model->nq); !task.is_healthy(pose, {})) {
    throw refusal(fmt::format("{} counts it as fallen from the start, with the joint positions {}; see docs/robots.md",
                              task.name, fmt::join(pose, ", ")));
  }
  return model;
}

/// This process's share of the cores that it may use.
int own_cores(const Flags& flags) {
  cpu_set_t cores = {};
  sched_getaffinity(0, sizeof cores, &cores);
  return std::max(CPU_COUNT(&cores) / flags.group.size(), 1);
}

class Robots : public Environments {
 public:
  Robots(const Task& task, const Flags& flags, int count, std::uint64_t seed)
      : task_(task),
        own_file_(std::filesystem::path(flags.model).filename()),
        model_(load_model(task, flags.model)),
        generator_(seed),
        device_(flags.devices[0]),
        crew_(std::min(own_cores(flags), count) - 1) {
    for (int i = 0; i < count; ++i) reset(robots_.emplace_back(Robot{{mj_makeData(model_.get()), &mj_deleteData}}));
    obs_ = look();
  }

  Spaces spaces() const override {
    const Tensor bounds = from_blob(model_->actuator_ctrlrange, {model_->nu, 2}).to(DType::f32).to(device_);
    return {observation_size(), bounds.select(1, 0).contiguous(), bounds.select(1, 1).contiguous()};
  }

  Tensor observe() const override { return obs_; }
  const std::vector<double>& returns() const override { return returns_; }

  void step(TensorDict& td) override {
    const Shape column = {robots_.size(), 1};
    const Tensor actions = td["action"].cpu().reshape({robots_.size(), model_->nu}).contiguous(),
                 reward = empty(column), done = empty(column, {DType::boolean}), terminated = empty_like(done);
    const auto* action = actions.data<float>();
    crew_.run(static_cast<int>(robots_.size()), [&](int i) { advance(robots_[i], action + i * model_->nu); });
    const Tensor next_obs = obs_ = look();

    // In their order, so that the threads change no result.
    const std::size_t episodes = returns_.size();
    auto* rewards = reward.mutable_data<float>();
    auto *is_done = done.mutable_data<bool>(), *has_terminated = terminated.mutable_data<bool>();
    for (Robot& robot : robots_) {
      *rewards++ = static_cast<float>(robot.reward), *has_terminated++ = robot.has_fallen;
      *is_done = robot.has_fallen || robot.time == Task::episode_length;
      if (*is_done++) returns_.push_back(robot.earned), reset(robot);
    }
    if (returns_.size() > episodes) obs_ = look();
    td.set("next", TensorDict({{"obs", next_obs}, {"reward", reward}, {"done", done}, {"terminated", terminated}},
                              td.batch_size())
                       .to(device_));
  }

  TensorDict state_dict() const override {
    const Tensor physics = empty({robots_.size(), mj_stateSize(model_.get(), mjSTATE_INTEGRATION)}, {DType::f64});
    std::vector<int> times;
    std::vector<double> earned;
    for (const Robot& robot : robots_) {
      mj_getState(model_.get(), robot.data.get(), physics[times.size()].mutable_data<double>(), mjSTATE_INTEGRATION);
      times.push_back(robot.time), earned.push_back(robot.earned);
    }
    return {{"task", task_.name},         {"model", own_file_},       {"physics", physics},
            {"times", tensor(times)},     {"earned", tensor(earned)}, {"generator", generator_.get_state()},
            {"returns", tensor(returns_)}};
  }

  void load_state_dict(const TensorDict& state) override {
    if (const auto name = state.get("task").as<std::string>(); name != task_.name)
      throw Error("it needs --env " + name);
    if (const auto file = state.get("model").as<std::string>(); file != own_file_)
      throw Error(file.empty() ? "it was made without --model" : "it needs --model with a file named " + file);
    const Tensor physics = state["physics"].contiguous();
    if (physics.shape() != state_dict()["physics"].shape()) throw Error("it is of another --model");
    for (std::size_t i = 0; i < robots_.size(); ++i) {
      mj_setState(model_.get(), robots_[i].data.get(), physics[i].data<double>(), mjSTATE_INTEGRATION);
      robots_[i].time = state["times"][i].item<int>(), robots_[i].earned = state["earned"][i].item<double>();
    }
    generator_.set_state(state["generator"]);
    returns_ = state["returns"].to_vector<double>();
    obs_ = look();
  }

 private:
  struct Robot {
    std::unique_ptr<mjData, decltype(&mj_deleteData)> data;
    int time = 0;
    double earned = 0;
    /// Of the last step.
    double reward = 0;
    bool has_fallen = false;
  };

  std::int64_t observation_size() const { return model_->nq - (task_.runs ? 1 : 0) + model_->nv; }
  Numbers positions(const Robot& robot) const { return {robot.data->qpos, robot.data->qpos + model_->nq}; }
  Numbers speeds(const Robot& robot) const { return {robot.data->qvel, robot.data->qvel + model_->nv}; }

  void advance(Robot& robot, const float* action) const {
    mjData* data = robot.data.get();
    double effort = 0;
    for (std::int64_t i = 0; i < model_->nu; ++i) {
      // Gymnasium has its bounds in f32.
      const double* range = model_->actuator_ctrlrange + 2 * i;
      data->ctrl[i] = std::clamp(action[i], static_cast<float>(range[0]), static_cast<float>(range[1]));
      effort += data->ctrl[i] * data->ctrl[i];
    }
    const double start = data->qpos[0];
    for (int i = 0; i < task_.frame_skip; ++i) mj_step(model_.get(), data);
    const double speed = (data->qpos[0] - start) / (model_->opt.timestep * task_.frame_skip);
    robot.has_fallen = !task_.is_healthy(positions(robot), speeds(robot));
    robot.reward =
        (task_.runs ? speed : 0) + (robot.has_fallen ? 0 : task_.healthy_reward) - task_.control_cost * effort;
    robot.earned += robot.reward, ++robot.time;
  }

  void reset(Robot& robot) const {
    mjData* data = robot.data.get();
    mj_resetData(model_.get(), data);
    const RandomOptions drawn = {.dtype = DType::f64, .generator = generator_};
    const auto uniform = [&](std::int64_t count) { return 2 * rand({count}, drawn) - 1; };
    from_blob(data->qpos, {model_->nq}) += task_.noise * uniform(model_->nq);
    from_blob(data->qvel, {model_->nv}) +=
        task_.noise * (task_.has_normal_speeds ? randn({model_->nv}, drawn) : uniform(model_->nv));
    mj_forward(model_.get(), data);
    robot.time = 0, robot.earned = 0;
  }

  Tensor look() const {
    const Tensor obs = empty({robots_.size(), observation_size()});
    auto* out = obs.mutable_data<float>();
    for (const Robot& robot : robots_) {
      for (const double position : positions(robot).subspan(task_.runs ? 1 : 0)) *out++ = static_cast<float>(position);
      for (const double speed : speeds(robot))
        *out++ = static_cast<float>(std::clamp(speed, -task_.top_speed, task_.top_speed));
    }
    return obs.to(device_);
  }

  const Task& task_;
  /// The name of the user's model, if any.
  std::string own_file_;
  Model model_;
  Generator generator_;
  Device device_;
  std::vector<Robot> robots_;
  Tensor obs_;
  std::vector<double> returns_;
  Crew crew_;
};

}  // namespace

std::unique_ptr<Environments> make_robots(const Flags& flags, int count, std::uint64_t seed) {
  return std::make_unique<Robots>(*std::ranges::find(tasks, flags.env, &Task::name), flags, count, seed);
}
