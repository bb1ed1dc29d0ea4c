// Plays random actions, and saves each step with the state before it as steps.safetensors, for tools/check_robots.py.

#include <sheaf/sheaf.h>

#include "environments/environments.h"

using namespace sheaf;

int main(int argc, char** argv) {
  return run_example(argc, argv, "Random actions", {.env = "Hopper"}, [](const Flags& flags) {
    constexpr int count = 3;
    const auto robots = make_environments(flags, count, flags.seed);
    TensorDict steps({}, {flags.steps, count});
    for (std::int64_t time = 0; time < flags.steps; ++time) {
      // Some are out of bounds.
      const Tensor action = randn({count, robots->spaces().action_size()});
      TensorDict td({{"obs", robots->observe()}, {"physics", robots->state_dict()["physics"]}, {"action", action}},
                    {count});
      robots->step(td);
      steps.set_at(time, td);
    }
    save(steps, flags.out + "/steps.safetensors");
  });
}
