"""Trains PPO with five seeds, and judges each saved policy in Gymnasium, under PyTorch and ONNX Runtime.

`./dev test --full` runs it. Its argument is the ppo program.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import onnxruntime
import torch
from safetensors.torch import load_file
from torch import nn

LEAST_RETURN = -200
EPISODES = 200


def train(program: str, folder: Path, seed: int, devices: str) -> Path:
    flags = ["--seed", str(seed), "--devices", devices, "--out", str(folder)]
    subprocess.run([program, *flags], check=True, stdout=subprocess.DEVNULL)
    return folder / "policy.safetensors"


def mean_return(path: Path) -> float:
    policy = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
    policy.load_state_dict(load_file(path), strict=True)
    exported = onnxruntime.InferenceSession(path.with_suffix(".onnx"))
    pendulums = gymnasium.make_vec("Pendulum-v1", EPISODES)
    obs, _ = pendulums.reset(seed=list(range(EPISODES)))
    total, truncated = 0.0, [False]
    while not truncated[0]:
        action = policy(torch.from_numpy(obs)).detach()[:, :1].clamp(-2, 2)
        torch.testing.assert_close(
            torch.from_numpy(exported.run(["action"], {"obs": obs})[0]), action, rtol=0, atol=1e-4
        )
        obs, reward, _, truncated, _ = pendulums.step(action.numpy())
        total += reward.mean()
    return total


def main(program: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        for seed, devices in [*((seed, "cpu:0") for seed in range(5)), (0, "cpu:0,cpu:1")]:
            path = train(program, Path(name) / "first", seed, devices)
            score = mean_return(path)
            print(f"seed {seed} on {devices}: {score:.1f}")
            if not score >= LEAST_RETURN:
                sys.exit(f"that is under {LEAST_RETURN}")
            if seed == 0 and train(program, Path(name) / "again", seed, devices).read_bytes() != path.read_bytes():
                sys.exit("the same seed gave another file")


if __name__ == "__main__":
    main(sys.argv[1])
