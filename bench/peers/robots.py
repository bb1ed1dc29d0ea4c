"""Trains each robot with five seeds, and makes the table and the picture of docs/robots.md.

Run it with `./dev bench --robots`. Its arguments are the build folder of all presets, and optionally which of "ppo",
"sac" and "speed" to run. Runs that have ended are kept in build/robots, and are not made again.
"""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
from check_robots import TASKS, gymnasium_returns
from matplotlib.figure import Figure
from rows import best_in_turns, table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

STEPS, SEEDS = 1_000_000, 5
LEAST_RETURN = {"HalfCheetah": 1350, "Hopper": 1840, "Walker2d": 1145, "InvertedPendulum": 919}
LEAST_SAC_RETURN = 6790


class Runs:
    """Each has one core."""

    def __init__(self, builds: Path) -> None:
        self.examples, self.out = builds / "release/examples", builds / "robots"
        self.cores: SimpleQueue[int] = SimpleQueue()
        for core in os.sched_getaffinity(0):
            self.cores.put(core)

    def train(self, program: str, task: str, seed: int, steps: int = STEPS) -> str:
        flags = ["--env", task, "--seed", str(seed), "--steps", str(steps), "--devices", "cpu"]
        command = [str(self.examples / program), *flags, "--out", str(self.out / f"{program}-{task}-{seed}")]
        core = self.cores.get()
        try:
            return subprocess.check_output(["taskset", "--cpu-list", str(core), *command], text=True)
        finally:
            self.cores.put(core)

    def result(self, program: str, task: str, seed: int) -> dict[str, Any]:
        folder = self.out / f"{program}-{task}-{seed}"
        if not (output := folder / "output.txt").exists():
            output.write_text(self.train(program, task, seed))
        events = EventAccumulator(str(folder), {"scalars": 0}).Reload().Scalars("charts/episodic_return")
        steps, returns = np.array([(each.step, each.value) for each in events]).T
        ends = np.searchsorted(steps, np.linspace(0, STEPS, 51)[1:], "right")
        return {
            "last": returns[-100:].mean(),
            "curve": [returns[max(end - 20, 0) : end].mean() for end in ends],
            "own": float(re.findall(r"Evaluation return: (\S+)", output.read_text())[0]),
            "seconds": float(re.findall(r"steps in (\S+) s", output.read_text())[0]),
            "policy": folder / "policy.onnx",
        }


def line_for(title: str, task: str, results: list[dict[str, Any]], least: int) -> list[str]:
    last = np.array([each["last"] for each in results])
    spread = f" ± {last.std():,.0f}" if len(last) > 1 else ""
    target = f"{least:,}" + ("" if last.mean() >= least else ", **missed**")
    played = gymnasium_returns(task, results[0]["policy"], 50)
    greedy = [f"{results[0]['own']:,.0f}", f"{played.mean():,.0f} ± {played.std() / len(played) ** 0.5:,.0f}"]
    return [title, f"{last.mean():,.0f}{spread}", target, *greedy, f"{np.median([x['seconds'] for x in results]):,.0f}"]


def learn_ppo(runs: Runs) -> list[list[str]]:
    with ThreadPoolExecutor(runs.cores.qsize()) as pool:
        jobs = {task: [pool.submit(runs.result, "ppo", task, seed) for seed in range(SEEDS)] for task in TASKS}
    results = {task: [job.result() for job in jobs[task]] for task in TASKS}
    picture = Figure(figsize=(11, 2.8), layout="constrained")
    for axes, task in zip(picture.subplots(1, len(TASKS)), TASKS, strict=True):
        curves, millions = np.array([each["curve"] for each in results[task]]), np.linspace(0, 1, 51)[1:]
        axes.fill_between(millions, curves.min(0), curves.max(0), alpha=0.25)
        axes.plot(millions, curves.mean(0))
        axes.axhline(LEAST_RETURN[task], color="grey", linestyle="--")
        axes.set(title=task, xlabel="millions of steps")
    picture.supylabel("return")
    picture.savefig(runs.out / "robots.png", dpi=90)
    return [line_for(f"PPO, {task}", task, results[task], LEAST_RETURN[task]) for task in TASKS]


def compare_speed(runs: Runs) -> str:
    """A step costs the same all through a run, so each side does only the start of one."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)

    def ours() -> float:
        return 1 / float(re.findall(r"Speed: (\d+)", runs.train("ppo", "HalfCheetah", SEEDS, 102_400))[0])

    def theirs() -> float:
        model = PPO("MlpPolicy", VecNormalize(make_vec_env("HalfCheetah-v5", 4)), n_steps=512, device="cpu")
        start = time.perf_counter()
        model.learn(8192)
        return (time.perf_counter() - start) / 8192

    own, peer = best_in_turns(ours, theirs, rounds=3)
    return f"Steps a second on HalfCheetah: sheaf {1 / own:,.0f}, Stable-Baselines3 {1 / peer:,.0f}, {peer / own:.1f}×"


def main(builds: Path, chosen: list[str]) -> None:
    runs, lines = Runs(builds), []
    if "speed" in chosen:
        print(compare_speed(runs), flush=True)
    if "ppo" in chosen:
        lines += learn_ppo(runs)
    if "sac" in chosen:
        lines.append(
            line_for("SAC, HalfCheetah", "HalfCheetah", [runs.result("sac", "HalfCheetah", 0)], LEAST_SAC_RETURN)
        )
    if lines:
        print(table(["Run", "Return", "At least", "Seed 0, greedy", "Seed 0, in Gymnasium", "Seconds"], lines))


if __name__ == "__main__":
    parts = ["speed", "ppo", "sac"]
    if unknown := set(sys.argv[2:]) - set(parts):
        sys.exit(f"robots: there is no part {min(unknown)}; there are {', '.join(parts)}")
    main(Path(sys.argv[1]), sys.argv[2:] or parts)
