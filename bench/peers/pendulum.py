"""The whole PPO and SAC runs, beside rl-tools on its own C++ Pendulum, with OpenBLAS."""

import os
import re
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Any

from rows import Row, best_in_turns

os.environ["RL_TOOLS_DISABLE_MKL"] = "1"
import rltools  # noqa: E402

ENVIRONMENT = """
#include <rl_tools/rl/environments/pendulum/operations_cpu.h>
namespace environments = rl_tools::rl::environments;
template <class T, class TI>
using ENVIRONMENT_FACTORY = environments::Pendulum<environments::pendulum::Specification<T, TI>>;
"""

TARGETS = {"PPO": 1.1, "SAC": 1.6}

# The examples' sizes and counts. The networks are 64-64 with ReLU on both sides.
SETTINGS: dict[str, dict[str, Any]] = {
    "PPO": {
        "N_ENVIRONMENTS": 4,
        "ON_POLICY_RUNNER_STEPS_PER_ENV": 1024,
        "STEP_LIMIT": 75,
        "BATCH_SIZE": 256,
        "N_EPOCHS": 2,
        "GAMMA": 0.9,
        "INITIAL_ACTION_STD": 2.0,
        "ACTION_ENTROPY_COEFFICIENT": 0.0,
        "NORMALIZE_OBSERVATIONS": True,
    },
    "SAC": {"STEP_LIMIT": 10_000, "N_WARMUP_STEPS": 100},
}


def time_rltools(trainer: Any) -> float:
    state = trainer.State(0)
    start = time.perf_counter()
    while not state.step():
        pass
    return 1e6 * (time.perf_counter() - start)


def time_example(program: Path, scratch: Path) -> float:
    output = subprocess.check_output([program, "--devices", "cpu", "--out", scratch], text=True)
    found = re.search(r"Evaluation return: (\S+)\nSpeed: (\d+) steps per second \((\d+) steps", output)
    if found is None or float(found[1]) < -200:
        raise AssertionError(f"{program} did not learn:\n{output}")
    return 1e6 * int(found[3]) / int(found[2])


def beside_rltools(examples: Path, scratch: Path) -> list[Row]:
    (scratch / "environment.h").write_text(ENVIRONMENT)
    rows = []
    for name, settings in SETTINGS.items():
        trainer = getattr(rltools, name)(
            {"path": str(scratch), "action_dim": 1},
            enable_evaluation=False,
            force_blas=True,
            EPISODE_STEP_LIMIT=200,
            **settings,
        )
        times = best_in_turns(partial(time_example, examples / name.lower(), scratch), partial(time_rltools, trainer))
        rows.append(Row(f"{name} on Pendulum, the whole run", "rl-tools", times[0], times[1], TARGETS[name]))
    return rows
