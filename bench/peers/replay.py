"""Sampling from a full replay buffer, beside TorchRL. The draws are random, so only their shapes are compared."""

from functools import partial

import torch
from rows import Row, best_in_turns
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, PrioritizedSampler, RandomSampler, SliceSampler, TensorDictReplayBuffer
from workloads import Bench, time_python

ROWS, BATCH = 1_000_000, 256


def beside_torchrl(bench: Bench) -> list[Row]:
    torch.set_num_threads(1)
    done = torch.arange(ROWS)[:, None] % 1000 == 999
    after = {"obs": torch.randn(ROWS, 17), "reward": torch.randn(ROWS, 1), "done": done}
    steps = TensorDict({"obs": torch.randn(ROWS, 17), "action": torch.randn(ROWS, 6), "next": after}, [ROWS])
    samplers = {
        "rows": ("256 rows", RandomSampler()),
        "priorities": ("256 rows by priority", PrioritizedSampler(ROWS, alpha=0.7, beta=0.5)),
        "slices": ("32 slices of 8 steps", SliceSampler(slice_len=8, end_key=("next", "done"), truncated_key=None)),
    }
    rows = []
    for name, (title, sampler) in samplers.items():
        buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(ROWS), sampler=sampler, batch_size=BATCH)
        buffer.extend(steps)
        assert buffer.sample()["obs"].shape == (BATCH, 17)
        sides = partial(bench.time, f"replay_{name}/{ROWS}x{BATCH}"), partial(time_python, buffer.sample)
        ours, theirs = best_in_turns(*sides, rounds=5)
        rows.append(Row(f"Replay buffer of a million, {title}", "TorchRL", ours, theirs, 10))
    return rows
