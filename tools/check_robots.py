"""Holds the examples' robots to Gymnasium's v5 tasks, step by step, and plays an exported policy there.

`./dev test --full` runs it. Its argument is the folder of the built examples.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
import onnxruntime
from safetensors.numpy import load_file

TASKS = ["HalfCheetah", "Hopper", "Walker2d", "InvertedPendulum"]
CART = Path(__file__).parent.parent / "tests/examples/cart.xml"

# It would leave a file of warnings in the current folder.
mujoco.set_mju_user_warning(lambda _: None)


def gymnasium_returns(task: str, policy: Path, episodes: int) -> Any:
    session, env, returns = onnxruntime.InferenceSession(policy), gymnasium.make(f"{task}-v5"), np.zeros(episodes)
    for episode in range(episodes):
        obs, is_done = env.reset(seed=episode)[0], False
        while not is_done:
            (action,) = session.run(["action"], {"obs": obs[None].astype(np.float32)})
            obs, reward, terminated, truncated, _ = env.step(action[0])
            returns[episode] += reward
            is_done = terminated or truncated
    return returns


def check_steps(program: Path, folder: Path, task: str, model: Path | None = None) -> None:
    flags = ["--env", task, "--steps", "2100", "--devices", "cpu", "--out", str(folder)]
    subprocess.run(
        [program, *flags, *(["--model", str(model)] if model else [])], check=True, stdout=subprocess.DEVNULL
    )
    steps = load_file(folder / "steps.safetensors")
    env = gymnasium.make(f"{task}-v5", **({"xml_file": str(model.resolve())} if model else {}))
    robot, starts = env.unwrapped, []
    for number in range(steps["obs"].shape[1]):
        is_new = True
        for time in range(len(steps["obs"])):
            step = {key: values[time, number] for key, values in steps.items()}
            # Only an episode's start is ours. From there, Gymnasium goes its own way.
            if is_new:
                env.reset()
                mujoco.mj_setState(robot.model, robot.data, step["physics"], mujoco.mjtState.mjSTATE_INTEGRATION)
                starts.append(robot.state_vector())
                np.testing.assert_array_equal(step["obs"], robot._get_obs().astype(np.float32))
            action = step["action"].clip(env.action_space.low, env.action_space.high)
            obs, reward, terminated, truncated, _ = env.step(action)
            is_new = terminated or truncated
            np.testing.assert_array_equal(step["next/obs"], obs.astype(np.float32))
            np.testing.assert_allclose(step["next/reward"], reward, rtol=1e-6, atol=1e-6)
            assert (step["next/terminated"], step["next/done"]) == (terminated, is_new), (task, time)

    # The random numbers of a reset differ, so this compares their spread, for the positions and for the speeds.
    theirs = [(env.reset(seed=seed), robot.state_vector())[1] for seed in range(1000)]
    rest = np.concatenate([robot.init_qpos, robot.init_qvel])
    for ours, wanted in zip(*(np.hsplit(np.array(x) - rest, [robot.model.nq]) for x in (starts, theirs)), strict=True):
        np.testing.assert_allclose(np.sqrt((ours**2).mean()), np.sqrt((wanted**2).mean()), rtol=0.2)
        assert abs(ours).max() < 1.01 * abs(wanted).max()
    print(f"{task}{' on another model' if model else ''}: {len(starts)} episodes agree")


def check_policy(program: Path, folder: Path) -> None:
    flags = ["--env", "Hopper", "--steps", "40000", "--devices", "cpu", "--out", str(folder)]
    output = subprocess.check_output([program, *flags], text=True)
    ours, theirs = (
        float(re.findall(r"Evaluation return: (\S+)", output)[0]),
        gymnasium_returns("Hopper", folder / "policy.onnx", 50),
    )
    print(f"A Hopper policy scores {ours} here, and {theirs.mean():.1f} in Gymnasium")
    # Four standard errors of the difference of two such means.
    assert abs(ours - theirs.mean()) < 4 * theirs.std() * np.sqrt(2 / 50) + 0.1


def main(examples: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        for task in TASKS:
            check_steps(examples / "play_robots", Path(name), task)
        check_steps(examples / "play_robots", Path(name), "InvertedPendulum", CART)
        check_policy(examples / "ppo", Path(name))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
