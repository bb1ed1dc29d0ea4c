"""What a small program costs to build and to start, and the size of the library."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import torch
from rows import best_in_turns, figure, table

TORCH = Path(torch.__file__).parent
ENCODER = """
import torch
from torch import nn
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
convolutions = [nn.Conv2d(9, 32, 3, 2), *(nn.Conv2d(32, 32, 3) for _ in range(3))]
encoder = nn.Sequential(*(layer for conv in convolutions for layer in (conv, nn.ReLU())))
images = torch.randn(64, 9, 84, 84)
before = peak()
for _ in range(5):
    encoder(images).sum().backward()
print(peak() - before)
"""


def seconds_of(*command: str | Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, check=False, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed with status {done.returncode}:\n{done.stdout}")
    return time.perf_counter() - start


def configure(sheaf_build: Path, folder: Path) -> Path:
    """Installs that build of sheaf, and sets up this folder's programs against it."""
    seconds_of("cmake", "--install", sheaf_build, "--prefix", folder / "prefix")
    options = [f"-DTORCH={TORCH}", f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}"]
    seconds_of("cmake", "-GNinja", "-S", Path(__file__).parent, "-B", folder, *options)
    return folder


def build(folder: Path, target: str) -> Path:
    seconds_of("ninja", "-C", folder, target)
    return folder / target


def build_seconds(folder: Path, target: str) -> float:
    seconds_of("ninja", "-C", folder, "-t", "clean", target)
    return seconds_of("ninja", "-C", folder, target)


def peak_mebibytes(program: Path) -> float:
    # Not `wait4`: a child of this process would start out counted as large as it.
    report = subprocess.run(["time", "--format=%M", program], check=True, capture_output=True, text=True).stderr
    return int(report.split()[-1]) / 1024


def encoder_mebibytes(folder: Path) -> list[float]:
    commands: list[list[str | Path]] = [[build(folder, "sheaf_encoder")], [sys.executable, "-c", ENCODER]]
    return [int(subprocess.check_output(command)) / 1024 for command in commands]


def footprint(cpu: Path, cuda: Path | None) -> str:
    programs = [cpu / "sheaf_small", cpu / "libtorch_small"]
    builds = [min(build_seconds(cpu, "sheaf_small") for _ in range(3)), build_seconds(cpu, "libtorch_small")]
    starts = [1e3 * seconds for seconds in best_in_turns(*(partial(seconds_of, program) for program in programs))]
    sizes = [path.stat().st_size / 2**20 for path in (build(cpu, "libwhole.so"), TORCH / "lib/libtorch_cpu.so")]
    encoders = encoder_mebibytes(cuda or cpu)
    measured = [
        ("Compile and link a small program, s", builds, 3),
        ("Run it, ms", starts, 20),
        ("Its peak memory, MiB", [peak_mebibytes(program) for program in programs], 20),
        ("Memory to train a DrQ-v2 encoder at batch 64, MiB", encoders, round(encoders[1])),
        ("Library for the CPU, without oneDNN, MiB", sizes, 8),
    ]
    if cuda is not None:
        with_cuda = [build(cuda, "libwhole.so").stat().st_size / 2**20]
        measured.append(("Library with CUDA for one architecture, MiB", with_cuda, 10))
    lines = [
        [
            title,
            figure(ours),
            figure(theirs[0]) if theirs else "",
            f"{target}" + ("" if ours <= target else ", **missed**"),
        ]
        for title, (ours, *theirs), target in measured
    ]
    return table(["Footprint", "sheaf", "LibTorch", "Target"], lines)
