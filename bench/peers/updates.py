"""Times whole updates beside eager PyTorch and JAX, once their results agree."""

from functools import partial

import jax.numpy as jnp
import jax_updates
import torch
import torch_updates
from rows import best_in_turns, figure, table
from safetensors.numpy import load_file
from workloads import Bench, arrays_in, check, section, time_python

# Each benchmark's title, how many times faster than PyTorch it should be, and than JAX once it is captured.
TARGETS: dict[str, tuple[str, float, float | None]] = {
    "sac/100x3x1x64": ("SAC, batch 100, width 64", 1, 3),
    "sac/256x17x6x256": ("SAC, batch 256, width 256", 1, 1.3),
    "act_and_value/4x17x6x64": ("Act and value, batch 4", 1, 15),
    "ppo_tanh/64x6x17x64x64": ("PPO, batch 64, width 64", 1, 3.5),
    "ppo_elu/6144x12x48x512x256x128": ("PPO, batch 6,144, 512-256-128", 1, 1.7),
    "lstm/32x16x17x64": ("LSTM, 32 steps of 16, width 64", 1, 2.2),
    "lstm/24x256x48x256": ("LSTM, 24 steps of 256, width 256", 1, 2),
    "transformer/16x32x128x4": ("Transformer layer, 16 by 32 tokens, width 128", 1.3, 1.3),
    "reward/16x12": ("Reward terms, [16, 12]", 1, None),
    "reward/65536x12": ("Reward terms, [65536, 12]", 1, 1.5),
}


def against(ratio: float, target: float | None) -> str:
    return f"{figure(ratio)}×" + (f", **under {target:g}×**" if target is not None and ratio < target else "")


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
    own = [partial(bench.time, prefix + name) for prefix in ("", "captured_")]
    plain, captured, eager, compiled = best_in_turns(*own, *timers, rounds=5)
    title, over_eager, over_compiled = TARGETS[name]
    plain_cells = [figure(plain), against(eager / plain, over_eager), against(compiled / plain, None)]
    return [title, *plain_cells, figure(captured), against(compiled / captured, over_compiled)]


def compare(bench: Bench) -> str:
    torch.set_num_threads(1)
    header = ["Update", "Plain, µs", "Against PyTorch", "Against JAX", "Captured, µs", "Against JAX"]
    return table(header, [line(bench, name) for name in TARGETS])
