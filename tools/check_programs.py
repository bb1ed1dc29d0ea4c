"""Runs the random programs of tests/programs in PyTorch, for `ask_pytorch` to compare sheaf with.

`./dev test --full` runs it. Its arguments are a build folder and the number of programs.
"""

import itertools
import math
import subprocess
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

TYPES = {"bool": "bool", "uint8": "u8", "int32": "i32", "int64": "i64"}
TYPES |= {"float16": "f16", "float32": "f32", "float64": "f64"}


def new(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def read(x: Tensor, index: tuple[Any, ...]) -> Tensor:
    """In sheaf, any index with a tensor in it gives a copy."""
    return new(x[index]) if any(isinstance(part, Tensor) for part in index) else x[index]


def put(x: Tensor, index: tuple[Any, ...], values: Tensor | int) -> Tensor:
    x[index] = values
    return x


def weigh(x: Tensor) -> Tensor:
    return (x.flatten() * (torch.arange(x.numel()) % 3 - 0.5)).sum()


def path(key: str) -> tuple[str, ...]:
    return tuple(key.split("/"))


def line_for(name: str, x: Tensor) -> str:
    values = " ".join(map(str, x.detach().double().flatten().tolist()))
    return f"{name} {TYPES[str(x.dtype).removeprefix('torch.')]} {list(x.shape)} {values}"


def verdict(program: Iterable[str]) -> tuple[list[str], list[str]]:
    """As in tests/programs/program.h, with "-" for a step that is not refused."""
    scope: dict[str, Any] = {"math": math, "torch": torch, "td": TensorDict({}, [2])}
    scope |= {helper.__name__: helper for helper in (new, read, put, weigh, path)}
    refusals, values = [], []
    for step in program:
        try:
            exec(step, scope)
            refusals.append("-")
        except Exception as error:
            refusals.append(repr(error))
    for name, x in scope.items():
        if isinstance(x, Tensor):
            values.append(line_for(name, x))
            if x._base is None and x.grad is not None:
                values.append(line_for(f"{name}.grad", x.grad))
    values += [line_for(f"td/{key}", x) for key, x in scope["td"].flatten_keys("/").items()]
    return refusals, sorted(values)


def main(build: Path, count: str) -> int:
    warnings.simplefilter("ignore")
    command = [str(build / "tests/programs/ask_pytorch"), count]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as sheaf:
        assert sheaf.stdin is not None and sheaf.stdout is not None
        for first in sheaf.stdout:
            lines = itertools.takewhile(str.strip, itertools.chain([first], sheaf.stdout))
            for part in verdict(list(lines)):
                print(*part, "", sep="\n", file=sheaf.stdin, flush=True)
    return sheaf.returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
