"""Times the table of cases and bench/networks.cc beside PyTorch, forward and backward, once their results agree.

`./dev bench --peers ops` calls `compare`. The GPU kit runs this file, which exits with 3 if a package is missing:

    ops.py cuda|cpu SCRATCH_FOLDER PATTERN TIME_OPS_COMMAND...
"""

import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rows import best_in_turns, cannot_run, figure, table, table_head, table_line

try:
    import torch
    import torch_networks
    from safetensors.torch import load
    from torch_cases import SCOPE, flatten
except ImportError as error:
    cannot_run(f"{sys.executable} lacks a package: {error}")

LEAST, MEAN = 0.9, 1.5
FORMS = ["even", "tall", "wide", "transposed", "network"]


@dataclass
class Timing:
    name: str
    form: str
    direction: str
    shape: list[int]
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def cells(self) -> list[str]:
        times = [figure(1e6 * self.ours), figure(1e6 * self.theirs), f"{figure(self.ratio)}×"]
        return [self.name, self.form, str(self.shape), self.direction, *times]


def seconds_of(device: str, step: Callable[[], Any]) -> float:
    """As in bench/ops.cc."""
    calls, best, end = 10 if device == "cuda" else 1, math.inf, time.perf_counter() + 0.01
    while (start := time.perf_counter()) < end or best == math.inf:
        for _ in range(calls):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        best = min(best, time.perf_counter() - start)
    return best / calls


def agree(ours: list[Any], theirs: list[Any]) -> bool:
    """Among so many f32 values some tie, and long sums round apart. The tests hold each op to more."""
    for a, b in zip(ours, theirs, strict=True):
        scale = float(b.double().nan_to_num(0, 0, 0).abs().max()) if b.numel() else 0
        if (~torch.isclose(a.double(), b.double(), rtol=0, atol=1e-2 * scale, equal_nan=True)).double().mean() > 0.01:
            return False
    return True


def torch_steps(form: str, expression: str, record: dict[str, Any]) -> tuple[dict[str, Callable[[], Any]], bool]:
    """What to time, and whether it gives sheaf's results."""
    inputs, outputs, seeds, grads = (
        [record[f"{kind}{i}"].clone() for i in range(sum(key.startswith(kind) for key in record))]
        for kind in ("input", "output", "seed", "grad")
    )
    if form == "transposed":
        inputs = [x.mT.contiguous().mT if x.dim() > 1 else x for x in inputs]
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    call = eval(f"lambda x: ({expression})", SCOPE | torch_networks.SCOPE)

    def with_gradient() -> None:
        for x in leaves:
            x.grad = None
        torch.autograd.backward([y for y in flatten(call(leaves)) if y.requires_grad], seeds)

    steps: dict[str, Callable[[], Any]] = {"forward": partial(call, inputs)}
    is_same = agree(outputs, flatten(call(inputs)))
    # Some ops with a gradient of zero have none in PyTorch, and some the other way round.
    if seeds and sum(y.requires_grad for y in flatten(call(leaves))) == len(seeds):
        try:
            with_gradient()
        except RuntimeError as error:
            # It makes some gradients at their broadcast size.
            if "can't allocate memory" not in str(error):
                raise
            return steps, is_same
        steps["backward"] = with_gradient
        is_same &= agree(grads, [torch.zeros_like(x) if x.grad is None else x.grad for x in leaves])
    return steps, is_same


def timings(device: str, program: list[str], scratch: Path, pattern: str, differing: list[str]) -> Iterator[Timing]:
    file = scratch / "case.safetensors"
    command = [*program, device, str(file), pattern]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sheaf:
        assert sheaf.stdout is not None
        answers = sheaf.stdout

        def ask(direction: str) -> float:
            print(direction, file=sheaf.stdin, flush=True)
            return float(answers.readline())

        for line in answers:
            name, form, expression = line.rstrip("\n").split("\t")
            record = {key: x.to(device) for key, x in load(file.read_bytes()).items()}
            try:
                steps, is_same = torch_steps(form, expression, record)
            except NameError as missing:
                print(f'ops: "{name}" is not timed, since Python lacks tensordict or TorchRL: {missing}')
                steps, is_same = {}, True
            except (RuntimeError, TypeError, ValueError, AttributeError) as error:
                print(f'ops: PyTorch refuses "{name}": {error}')
                steps, is_same = {}, False
            if not is_same:
                differing.append(f"{name}, {form}")
            for direction, step in steps.items() if is_same else []:
                ours, theirs = best_in_turns(partial(ask, direction), partial(seconds_of, device, step), rounds=3)
                yield Timing(name, form, direction, list(record["input0"].shape), ours, theirs)
            print("next", file=sheaf.stdin, flush=True)
    file.unlink(missing_ok=True)
    if sheaf.returncode != 0:
        sys.exit("ops: time_ops failed")


def summary(measured: list[Timing]) -> str:
    lines = []
    for form in FORMS:
        if ratios := [timing.ratio for timing in measured if timing.form == form]:
            mean, slow = statistics.geometric_mean(ratios), sum(ratio < LEAST for ratio in ratios)
            lines.append([form, str(len(ratios)), f"{figure(mean)}×", f"{figure(min(ratios))}×", str(slow)])
    return table(["Form", "Timings", f"Geometric mean, against {MEAN}×", "Lowest", f"Under {LEAST}×"], lines)


def compare(device: str, program: list[str], out: Path, pattern: str) -> None:
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    if device == "cuda":
        # Its successor, set_default_device, would slow down every call.
        torch.set_default_tensor_type("torch.cuda.FloatTensor")
    header = ["Case", "Form", "First input", "Direction", "sheaf, µs", "PyTorch, µs", "Ratio"]
    measured = []
    differing: list[str] = []
    with (out / "ops.md").open("w") as report:
        report.write(table_head(header))
        for timing in timings(device, program, out, pattern, differing):
            measured.append(timing)
            print(table_line(timing.cells()), end="", file=report, flush=True)
    if not measured:
        sys.exit(f'ops: no case matches "{pattern}"')

    def is_shown(timing: Timing) -> bool:
        return len(measured) <= 100 or timing.form == "network" or timing.ratio < LEAST

    print(table(header, [timing.cells() for timing in measured if is_shown(timing)]))
    print(f"{summary(measured)}\nSaved every timing in {out / 'ops.md'}")
    if differing:
        sys.exit(f"ops: these were not timed, since their results differ from PyTorch's: {'; '.join(differing)}")


if __name__ == "__main__":
    compare(sys.argv[1], sys.argv[4:], Path(sys.argv[2]), sys.argv[3])
