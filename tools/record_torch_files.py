"""Writes PyTorch's files in each of the ways that people save them, for tests/files/torch_test.cc.

Run it with `./dev record`. Its argument is the folder to fill.
"""

import argparse
import collections
import io
import json
import pathlib
import sys
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors.torch
import tensordict
import torch
from torch import nn

GRID = torch.arange(24.0).reshape(2, 3, 4)
TYPES = ["bool", "uint8", "int8", "int16", "uint16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
Point = collections.namedtuple("Point", "x y")


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
        self.register_buffer("scale", torch.tensor([2.0, 3.0]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) * self.scale


class Command:
    """Python's own `pickle.load` would call this function."""

    def __reduce__(self) -> tuple[Any, ...]:
        return print, ("this was run",)


def checkpoint() -> dict[Any, Any]:
    grid = GRID.clone()
    loop: list[Any] = [1]
    loop.append(loop)
    return {
        "grid": grid,
        "views": {"turned": grid.permute(2, 0, 1), "part": grid[1, :, 1::2], "spread": grid[0, 0, :1].expand(3)},
        "types": {name: torch.tensor([0, 1, 1 if name == "bool" else 100]).to(getattr(torch, name)) for name in TYPES},
        "parameter": nn.Parameter(torch.tensor(2.5)),
        "empty": torch.zeros(0, 4),
        "numpy": {"array": np.asfortranarray(GRID.numpy()), "real": np.float32(1.5), "integer": np.int64(-7)},
        "plain": {7: "größe", "big": 2**40, "real": 0.25, "flag": True, "nothing": None, "size": GRID.shape},
        "list": [torch.ones(2), 3],
        "settings": argparse.Namespace(gamma=0.99),
        "point": Point(1, 2),
        "others": {"command": Command(), "path": pathlib.PurePosixPath("a"), "complex": torch.zeros(1) * 1j},
        "loop": loop,
    }


def extras() -> dict[str, Any]:
    """Entries that must not cost the rest of a checkpoint."""
    friends = [argparse.Namespace() for _ in range(12)]
    for friend in friends:
        friend.others = list(friends)
    chain = None
    for _ in range(70):
        chain = argparse.Namespace(next=chain)
    return {
        "friends": friends,
        "chain": chain,
        "seed": np.array([2**63 + 5], np.uint64),
        "axes": np.zeros([1] * 10),
        "rows": tensordict.TensorDict({"next": {"grid": GRID}}, [2]),
        "radam": torch.optim.RAdam([nn.Parameter(torch.ones(1))]).state_dict(),
        "grid": GRID,
    }


def saved(value: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def save_without_sources(module: Any, path: Path) -> None:
    """Its notes for debugging name the files of the machine that saved it."""
    with zipfile.ZipFile(io.BytesIO(module.save_to_buffer())) as whole, zipfile.ZipFile(path, "w") as archive:
        for entry in whole.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                archive.writestr(entry, whole.read(entry))


def record_checkpoints(folder: Path) -> None:
    for protocol in range(2, 6):
        torch.save(checkpoint(), folder / f"zip_{protocol}.pt", pickle_protocol=protocol)
    for protocol in (2, 5):
        value = checkpoint()
        del value["types"]["uint16"]
        path = folder / f"legacy_{protocol}.pt"
        torch.save(value, path, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    with mock.patch("torch.serialization.location_tag", lambda _: "cuda:3"):
        torch.save({"grid": GRID}, folder / "from_gpu.pt")
    torch.save(GRID, folder / "tensor.pt")
    torch.save(extras(), folder / "extras.pt")


def record_policies(folder: Path) -> None:
    torch.manual_seed(0)
    policy, obs = Policy(), torch.randn(5, 3)
    adam = torch.optim.Adam(
        [{"params": policy.body[0].parameters(), "lr": 0.1}, {"params": policy.body[2].parameters()}]
    )

    def train() -> None:
        for _ in range(3):
            adam.zero_grad()
            policy(obs).square().mean().backward()
            adam.step()

    train()
    state = policy.state_dict()
    torch.save(policy, folder / "module.pt")
    # PyTorch has retired these two from its public names, but many such files are about.
    save_without_sources(torch.jit._script.script(policy), folder / "scripted.pt")
    save_without_sources(torch.jit._trace.trace(policy, obs), folder / "traced.pt")
    # As Stable-Baselines3 lays it out.
    with zipfile.ZipFile(folder / "agent.zip", "w") as archive:
        space = {":type:": "<class 'Box'>", ":serialized:": "gAU=", "high": float("inf")}
        archive.writestr("data", json.dumps({"gamma": 0.99, "space": space}))
        archive.writestr("policy.pth", saved(state))
        archive.writestr("policy.optimizer.pth", saved(adam.state_dict()))
        archive.writestr("_stable_baselines3_version", "2.7.0")
    shards = {key: f"shard_{int('.2.' in key)}.safetensors" for key in state}
    for shard in set(shards.values()):
        safetensors.torch.save_file({key: state[key] for key in state if shards[key] == shard}, folder / shard)
    (folder / "shards.index").write_text(json.dumps({"metadata": {}, "weight_map": shards}))

    expected = {"obs": obs, "action": policy(obs).detach()}
    train()
    safetensors.torch.save_file({**expected, "later": policy(obs).detach()}, folder / "policy_outputs.safetensors")


if __name__ == "__main__":
    record_checkpoints(Path(sys.argv[1]))
    record_policies(Path(sys.argv[1]))
