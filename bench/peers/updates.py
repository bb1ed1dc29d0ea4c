"""Times whole updates beside eager PyTorch and JAX, once their results agree."""

from functools import partial

import jax.numpy as jnp
import jax_updates
import torch
import torch_updates
from rows import best_in_turns, figure, table
from safetensors.numpy import load_file
from workloads import Bench, arrays_in, check, section, time_python

# Each benchmark's title, and how many times faster than PyTorch it should be.
TARGETS: dict[str, tuple[str, float]] = {
    "sac/100x3x1x64": ("SAC, batch 100, width 64", 1),
    "sac/256x17x6x256": ("SAC, batch 256, width 256", 1),
    "act_and_value/4x17x6x64": ("Act and value, batch 4", 1),
    "ppo_tanh/64x6x17x64x64": ("PPO, batch 64, width 64", 1),
    "ppo_elu/6144x12x48x512x256x128": ("PPO, batch 6,144, 512-256-128", 1),
    "lstm/32x16x17x64": ("LSTM, 32 steps of 16, width 64", 1),
    "lstm/24x256x48x256": ("LSTM, 24 steps of 256, width 256", 1),
    "transformer/16x32x128x4": ("Transformer layer, 16 by 32 tokens, width 128", 1.3),
    "reward/16x12": ("Reward terms, [16, 12]", 1),
    "reward/65536x12": ("Reward terms, [65536, 12]", 1),
}


def line(bench: Bench, name: str) -> list[str]:
    record, kind = load_file(path := bench.record(name)), name.split("/")[0]
    path.unlink()
    inputs = section(record, "inputs/")
    steps = {
        "PyTorch": torch_updates.MAKERS[kind]({key: torch.tensor(value) for key, value in inputs.items()}),
        "JAX": jax_updates.MAKERS[kind]({key: jnp.array(value) for key, value in inputs.items()}),
    }
    for peer, step in steps.items():
        step()
        # Adam's first step is as long for a gradient that is all rounding as for any other.
        check(name, peer, record, arrays_in(step()), rtol=1e-4)
        step()
    timers = [partial(time_python, step) for step in steps.values()]
    ours, eager, compiled = best_in_turns(partial(bench.time, name), *timers, rounds=5)
    title, target = TARGETS[name]
    verdict = f"{target:g}×" + ("" if eager / ours >= target else ", **missed**")
    return [title, figure(ours), f"{figure(eager / ours)}×", verdict, f"{figure(compiled / ours)}×"]


def compare(bench: Bench) -> str:
    torch.set_num_threads(1)
    header = ["Update", "sheaf, µs", "Against PyTorch", "Target", "Against JAX"]
    return table(header, [line(bench, name) for name in TARGETS])
