"""Times sheaf beside eager PyTorch, on one CPU thread each, and prints a table.

Run it with `./dev bench --peers`. Only large workloads are here: on those, PyTorch's time is that of LibTorch's
kernels, and Python adds almost nothing. The two sides take turns, and each gets its best round.
"""

import ctypes
import json
import subprocess
import sys
import timeit
from collections.abc import Callable

import torch
from tensordict.nn import NormalParamExtractor
from torch import nn

ROUNDS = 5
Step = Callable[[], object]


def extractor(rows: int, columns: int) -> Step:
    extract, x = NormalParamExtractor(), torch.randn(rows, columns)
    return lambda: extract(x)


def extractor_and_gradient(rows: int, columns: int) -> Step:
    extract, x = NormalParamExtractor(), torch.randn(rows, columns, requires_grad=True)
    seed = torch.randn(rows, columns // 2)

    def run() -> None:
        x.grad = None
        torch.autograd.backward(extract(x), [seed, seed])

    return run


def step(batch: int, width: int) -> Step:
    layers = [nn.Linear(17, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 12)]
    policy = nn.Sequential(*layers, NormalParamExtractor())
    adam = torch.optim.Adam(policy.parameters(), fused=True)
    obs, action = torch.randn(batch, 17), torch.randn(batch, 6)

    def run() -> None:
        adam.zero_grad()
        (-torch.distributions.Normal(*policy(obs), validate_args=False).log_prob(action).mean()).backward()
        adam.step()

    return run


def time_sheaf(program: str, name: str) -> float:
    flags = [f"--benchmark_filter=^{name}/cpu", "--benchmark_format=json", "--benchmark_min_time=0.2"]
    report = subprocess.run([program, *flags], check=True, capture_output=True).stdout
    return float(json.loads(report)["benchmarks"][0]["real_time"])


def time_torch(run: Step) -> float:
    run()
    calls, seconds = timeit.Timer(run).autorange()
    return 1e6 * seconds / calls


def keep_freed_memory() -> None:
    """Stops glibc from handing freed blocks back at once, which would charge PyTorch for page faults at random."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def main(program: str) -> None:
    keep_freed_memory()
    torch.set_num_threads(1)
    print(f"| Workload | sheaf, µs | PyTorch {torch.__version__}, µs | Ratio |\n| --- | --- | --- | --- |")
    workloads = [
        (extractor, 4096, 256),
        (extractor, 65536, 512),
        (extractor_and_gradient, 4096, 256),
        (step, 4096, 256),
    ]
    for make, rows, columns in workloads:
        name, run = f"{make.__name__}/{rows}x{columns}", make(rows, columns)
        rounds = [(time_sheaf(program, name), time_torch(run)) for _ in range(ROUNDS)]
        ours, theirs = (min(times) for times in zip(*rounds, strict=True))
        print(f"| `{name}` | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    main(sys.argv[1])
