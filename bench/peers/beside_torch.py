"""Times sheaf's benchmarks beside PyTorch on one device, once their results agree. The GPU kit runs this.

    beside_torch.py cuda|cpu SCRATCH_FOLDER SHEAF_BENCH_COMMAND...

It needs no package but PyTorch, and exits with status 3 if that is missing or too old. Each row is printed as soon as
it is measured, the most telling first, since a time limit may end the run.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rows import best_in_turns, cannot_run, figure, table_head, table_line

try:
    import torch
    import torch_updates
    import torch_workloads
except ImportError as error:
    cannot_run(f"{sys.executable} has no PyTorch: {error}")

# How many times faster than eager PyTorch, and than the compiled peer, each should be. For a whole update
# that peer is JAX, if the machine has it.
TARGETS: dict[str, tuple[float | None, float | None]] = {
    "captured_step/64x64": (5, 1.5),
    "extractor/4096x256": (3, None),
    "captured_step/4096x256": (5, 1.5),
    "sac/256x17x6x256": (1, None),
    "ppo_tanh/64x6x17x64x64": (1, None),
    "transformer/16x32x128x4": (1.3, None),
    "lstm/32x16x17x64": (1, None),
    "extractor/65536x512": (3, None),
    "extractor_and_gradient/4096x256": (3, None),
    "step/64x64": (None, None),
    "captured_step/256x256": (5, 1.5),
    "act/1x64": (None, None),
    "extractor/256x12": (3, None),
    "add/8": (None, None),
    "act_and_value/4x17x6x64": (1, None),
    "reward/65536x12": (1, None),
    "ppo_elu/6144x12x48x512x256x128": (1, None),
    "sac/100x3x1x64": (1, None),
    "lstm/24x256x48x256": (1, None),
    "reward/16x12": (1, None),
}


def read_record(path: Path) -> dict[str, Any]:
    """A safetensors file of f32 tensors. A machine with no network may well lack that package."""
    data = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    floats = torch.frombuffer(data, dtype=torch.float32, offset=start)
    return {
        key: floats[entry["data_offsets"][0] // 4 : entry["data_offsets"][1] // 4].view(entry["shape"])
        for key, entry in header.items()
    }


def has_jax(device: str) -> bool:
    # It would otherwise take most of the GPU's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    try:
        import jax
        import jax_updates  # noqa: F401 (its settings come before any use of JAX)
    except ImportError:
        return False
    jax.config.update("jax_default_matmul_precision", "highest")
    return bool(jax.default_backend() == ("gpu" if device == "cuda" else "cpu"))


def checked_jax_step(name: str, record: dict[str, Any]) -> Callable[[], Any]:
    import jax
    import jax_updates

    inputs = {key.removeprefix("inputs/"): x for key, x in record.items() if key.startswith("inputs/")}
    step = jax_updates.MAKERS[name.split("/")[0]]({key: jax.numpy.array(x.numpy()) for key, x in inputs.items()})
    step()
    for i, result in enumerate(jax.tree.leaves(step())):
        torch.testing.assert_close(torch.tensor(jax.device_get(result)), record[f"results/{i}"], rtol=1e-4, atol=1e-5)
    step()
    return step


def ratio_cell(ratio: float, target: float | None) -> str:
    verdict = "" if target is None else f", {'meets' if ratio >= target else 'MISSES'} {target:g}x"
    return f"{figure(ratio)}x{verdict}"


@dataclass
class Comparison:
    device: str
    scratch: Path
    sheaf_bench: list[str]
    can_compile: bool
    has_jax: bool

    @property
    def seconds(self) -> float:
        return 0.1 if self.device == "cuda" else 0.01

    def time_sheaf(self, name: str, record: bool = False) -> float:
        flags = [f"--benchmark_filter=^{name}/{self.device}/", f"--benchmark_min_time={self.seconds}"]
        env = os.environ | ({"SHEAF_BENCH_RECORD": str(self.scratch)} if record else {})
        report = subprocess.check_output([*self.sheaf_bench, *flags, "--benchmark_format=json"], env=env)
        return float(json.loads(report)["benchmarks"][0]["real_time"])

    def time_torch(self, step: Callable[[], Any]) -> float:
        """As sheaf's benchmarks do, it lets the queue fill, and drains it within the timed part."""
        wait = getattr(torch, self.device).synchronize
        calls = 1
        while True:
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                step()
            wait()
            if (elapsed := time.perf_counter() - start) >= self.seconds:
                return 1e6 * elapsed / calls
            calls *= 4

    def checked_step(self, name: str, record: dict[str, Any], is_compiled: bool) -> Callable[[], Any]:
        inputs = {
            key.removeprefix("inputs/"): value.to(self.device, copy=True)
            for key, value in record.items()
            if key.startswith("inputs/")
        }
        kind = name.split("/")[0]
        update = torch_updates.MAKERS.get(kind)
        step = update(inputs) if update else torch_workloads.make_step(kind, inputs, is_compiled)
        # sheaf recorded its second call. The third result of acting is a random sample.
        step()
        for i, result in enumerate(step()[:2]):
            torch.testing.assert_close(result.cpu(), record[f"results/{i}"], rtol=1e-4, atol=1e-5)
        return torch_workloads.Graph(step) if is_compiled and self.device == "cuda" else step

    def line(self, name: str) -> str:
        self.time_sheaf(name, record=True)
        path = self.scratch / f"{name.replace('/', '-')}.safetensors"
        record = read_record(path)
        path.unlink()
        torch.compiler.reset()
        steps = [self.checked_step(name, record, is_compiled=False)]
        if name.split("/")[0] in torch_updates.MAKERS:
            steps += [checked_jax_step(name, record)] if self.has_jax else []
        elif self.can_compile:
            steps.append(self.checked_step(name, record, is_compiled=True))
        peers = [partial(self.time_torch, step) for step in steps]
        ours, *theirs = best_in_turns(partial(self.time_sheaf, name), *peers, rounds=2)
        cells = [name, figure(ours)]
        for peer, target in zip(theirs, TARGETS[name], strict=False):
            cells += [figure(peer), ratio_cell(peer / ours, target if self.device == "cuda" else None)]
        return table_line(cells)


def main(device: str, scratch: Path, sheaf_bench: list[str]) -> None:
    if torch.__version__ < "2.11":
        cannot_run(f"PyTorch {torch.__version__} is older than 2.11")
    if device == "cuda" and not torch.cuda.is_available():
        cannot_run(f"PyTorch {torch.__version__} finds no GPU")
    torch.set_num_threads(1)
    # No TF32, on either side.
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    if device == "cuda":
        # A graph cannot be captured on the default stream.
        torch.cuda.set_stream(torch.cuda.Stream())
        print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}; compiled means torch.compile in a graph")
    else:
        print(f"PyTorch {torch.__version__} on the CPU; compiled means traced only, with no code made and no graph")
    with_jax = has_jax(device)
    print(f"JAX {'is the compiled peer of the whole updates' if with_jax else 'is not here for this device'}")
    print(table_head(["Workload", "sheaf, us", "Eager, us", "Ratio", "Compiled, us", "Ratio"]), end="")

    # Triton builds its launchers with a C compiler.
    can_compile = device == "cpu" or any(map(shutil.which, [os.environ.get("CC", "gcc"), "clang"]))
    comparison, failures = Comparison(device, scratch, sheaf_bench, can_compile, with_jax), 0
    for name in TARGETS:
        try:
            print(comparison.line(name), end="")
        except Exception as error:
            traceback.print_exc()
            print(table_line([name, f"FAILED with {type(error).__name__}; see the log"]), end="")
            failures += 1
    if failures:
        sys.exit(1)
    if not can_compile:
        cannot_run("only eager PyTorch ran, since torch.compile needs gcc or clang")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
