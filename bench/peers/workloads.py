"""Runs sheaf's benchmarks beside the same work in LibTorch, JAX and other peers, once their results agree."""

import json
import os
import subprocess
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax_workloads
import numpy as np
import onnx_workloads
import tensordict_workloads
from rows import Row, best_in_turns, figure, table
from safetensors.numpy import load_file

SECONDS = 0.2

# Each benchmark's title, and how many times faster than each peer it should be.
TARGETS: dict[str, tuple[str, dict[str, float]]] = {
    "add/8": ("`a + b`, 8 elements", {"LibTorch": 8}),
    "extractor/1x12": ("Extractor, [1, 12]", {"LibTorch": 25}),
    "extractor/256x12": ("Extractor, [256, 12]", {"LibTorch": 6}),
    "extractor/4096x256": ("Extractor, [4096, 256]", {"LibTorch": 4, "JAX": 2.5}),
    "extractor/65536x512": ("Extractor, [65536, 512]", {"LibTorch": 8, "JAX": 3}),
    "extractor_and_gradient/256x12": ("With its gradient, [256, 12]", {"LibTorch": 8}),
    "extractor_and_gradient/4096x256": ("With its gradient, [4096, 256]", {"LibTorch": 3}),
    "act/1x64": ("Act, width 64, batch 1", {"LibTorch": 10}),
    "onnx/1x45x512x256x128x12": ("An ONNX policy, 45-512-256-128-12, batch 1", {"ONNX Runtime": 1.5}),
    "step/64x64": ("Step, width 64, batch 64", {"LibTorch": 8, "JAX": 2}),
    "step/256x256": ("Step, width 256, batch 256", {"LibTorch": 1.7, "JAX": 1.15}),
    "step/4096x256": ("Step, width 256, batch 4096", {"LibTorch": 1.3, "JAX": 1.05}),
    "get/256": ("TensorDict get", {"tensordict": 30}),
    "set/256": ("TensorDict set", {"tensordict": 30}),
    "slice/256": ("Slice rows", {"tensordict": 40}),
    "sample/100000x256": ("Sample 256 of 100,000 rows", {"tensordict": 8}),
    "stack/8x64": ("Stack 64 dicts of 8 rows", {"tensordict": 25}),
    "keyed_call/256": ("Keyed module call", {"tensordict": 100}),
    "dispatch/256": ("Dispatch of two arguments", {"tensordict": 100}),
}

TENFOLD = {
    "add/8": "80",
    "extractor/1x12": "10x12",
    "extractor/256x12": "2560x12",
    "extractor/4096x256": "40960x256",
    "extractor_and_gradient/256x12": "2560x12",
    "extractor_and_gradient/4096x256": "40960x256",
    "act/1x64": "10x64",
    "step/64x64": "640x64",
    "step/256x256": "2560x256",
    "step/4096x256": "40960x256",
    "slice/256": "2560",
    "sample/100000x256": "1000000x2560",
    "stack/8x64": "8x640",
}


def section(record: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in record.items() if key.startswith(prefix)}


def arrays_in(result: Any) -> list[Any]:
    if hasattr(result, "batch_size"):
        return list(result.values(include_nested=True, leaves_only=True))
    return list(result) if isinstance(result, tuple) else [result]


def check(name: str, peer: str, record: dict[str, Any], results: list[Any], rtol: float = 1e-5) -> None:
    expected = section(record, "results/")
    if len(results) != len(expected):
        raise AssertionError(f"{name}: {peer} gives {len(results)} results, and sheaf {len(expected)}")
    # The third result of acting is a random sample.
    for i, result in enumerate(results[:2] if name.startswith("act/") else results):
        np.testing.assert_allclose(result, expected[str(i)], rtol=rtol, atol=rtol / 10, err_msg=f"{name} in {peer}")


def time_python(step: Callable[[], Any]) -> float:
    calls, seconds = timeit.Timer(step).autorange()
    return 1e6 * seconds / calls


@dataclass
class Bench:
    sheaf: Path
    libtorch: Path
    scratch: Path

    def run(self, name: str, record: bool = False) -> dict[str, Any]:
        flags = [f"--benchmark_filter=^{name}/cpu", "--benchmark_format=json", f"--benchmark_min_time={SECONDS}"]
        env = os.environ | ({"SHEAF_BENCH_RECORD": str(self.scratch)} if record else {})
        report = subprocess.run([self.sheaf, *flags], check=True, capture_output=True, env=env).stdout
        return dict(json.loads(report)["benchmarks"][0])

    def record(self, name: str) -> Path:
        self.run(name, record=True)
        return self.scratch / f"{name.replace('/', '-')}.safetensors"

    def time(self, name: str) -> float:
        return float(self.run(name)["real_time"])

    def timer_for(self, name: str, peer: str, path: Path) -> Callable[[], float]:
        record, workload = load_file(path), name.split("/")[0]
        if peer == "LibTorch":
            results = self.scratch / "results.safetensors"
            command = [str(self.libtorch), workload, str(path), str(results)]
            subprocess.check_output([*command, "0"])
            check(name, peer, record, [value for _, value in sorted(load_file(results).items())])
            return lambda: float(subprocess.check_output([*command, str(SECONDS)]))
        maker = {"JAX": jax_workloads, "tensordict": tensordict_workloads, "ONNX Runtime": onnx_workloads}[peer]
        step = maker.make_step(workload, section(record, "inputs/"))
        step()
        check(name, peer, record, arrays_in(step()))
        return partial(time_python, step)

    def beside_peers(self, name: str) -> list[Row]:
        title, targets = TARGETS[name]
        path = self.record(name)
        ours, *theirs = best_in_turns(partial(self.time, name), *(self.timer_for(name, peer, path) for peer in targets))
        path.unlink()
        return [Row(title, peer, ours, time, targets[peer]) for peer, time in zip(targets, theirs, strict=True)]

    def two_replicas(self) -> Row:
        two, one = best_in_turns(partial(self.time, "step_on_two/4096x256"), partial(self.time, "step/4096x256"))
        return Row("That step on two host replicas", "one replica", two, one, 1.7)

    def ceilings(self) -> str:
        copy = max(self.run("copy/65536x256")["bytes_per_second"] for _ in range(3))
        sgemm = max(self.run("linear/1024x1024x1024")["FLOP"] for _ in range(3))
        return f"A 64 MiB copy moves {copy / 1e9:.1f} GB/s, and a 1024³ product reaches {sgemm / 1e9:.0f} GFLOP/s.\n"

    def latency(self) -> str:
        lines = []
        for title, name in (("Plain", "act_latency/1x64"), ("Captured", "captured_act_latency/1x64")):
            runs = [self.run(name) for _ in range(5)]
            keys = ("median_us", "p99.9_us", "worst_us", "first_us")
            lines.append([title, *(figure(float(np.median([run[key] for run in runs]))) for key in keys)])
        return table(["Acting", "Median, µs", "99.9th percentile, µs", "Worst, µs", "First call, µs"], lines)

    def tenfold(self) -> str:
        lines = []
        for name, size in TENFOLD.items():
            names = [name, f"{name.split('/')[0]}/{size}"]
            rounds = [[self.run(each) for each in names] for _ in range(3)]
            ratios = [
                min(r[1][key] for r in rounds) / min(r[0][key] for r in rounds) for key in ("real_time", "memory")
            ]
            lines.append([TARGETS[name][0], *(f"{ratio:.1f}×" for ratio in ratios)])
        return table(["At ten times the size", "Time", "Memory"], lines)
