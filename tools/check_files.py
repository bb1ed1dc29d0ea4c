"""Checks that Python reads what sheaf writes, and that each line of Python in sheaf's errors converts its file.

`./dev test --full` runs it. Its argument is a build folder.
"""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import safetensors.numpy
import safetensors.torch
import torch
from torch import nn

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
FILES = FIXTURES / "files"


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True)


def through_sheaf(build: Path, path: Path, scratch: Path) -> dict[str, Any]:
    run(build / "tests/bin/resave", path, scratch / "resaved").check_returncode()
    return dict(safetensors.numpy.load_file(scratch / "resaved"))


def check_arrays(build: Path, scratch: Path) -> None:
    paths = [FILES / f"{name}.npz" for name in ("stored", "compressed", "zip64", "empty")]
    expected = {path: dict(numpy.load(path)) for path in paths}
    for path in (FILES / "bare.safetensors", FILES / "unaligned.safetensors", FIXTURES / "foreign.safetensors"):
        expected[path] = safetensors.numpy.load_file(path)
    expected[FILES / "fortran.npy"] = {"arr_0": numpy.load(FILES / "fortran.npy")}
    for path, arrays in expected.items():
        # Strings are in the metadata. As lists, all integers compare exactly.
        numbers = {key: (x.shape, x.tolist()) for key, x in arrays.items() if x.dtype.kind not in "US"}
        actual = {key: (x.shape, x.tolist()) for key, x in through_sheaf(build, path, scratch).items()}
        assert actual == numbers, path
    run(build / "tests/bin/resave", FIXTURES / "version_1.safetensors", scratch / "all").check_returncode()
    tensors = safetensors.torch.load_file(scratch / "all")
    assert tensors["z"].tolist() == [[0, 2, 4], [1, 3, 5]] and tensors["next/w"].equal(tensors["w"])


def check_remedies(build: Path, scratch: Path) -> None:
    for name in ("dict.pkl", "dict.npy", "objects.npy", "records.npy"):
        line = run(build / "tests/bin/resave", FILES / name, scratch / "resaved").stderr.split("with: ")[1]
        with tempfile.TemporaryDirectory() as folder:
            scope = {"numpy": numpy, "pickle": pickle}
            scope["array"] = numpy.load(FILES / "records.npy")
            eval(line, {**scope, "PATH": FILES / name, "NEW_PATH": f"{folder}/new"})
            assert through_sheaf(build, next(Path(folder).iterdir()), scratch), name


def check_fit(build: Path, scratch: Path) -> None:
    """Uses the policy as docs/getting-started.md does, on fresh data from the rule in record_files.py."""
    flags = ["--obs", "obs", "--action", "action", "--out", str(scratch)]
    run(build / "examples/fit", FILES / "demonstrations.npz", *flags).check_returncode()
    state = safetensors.torch.load_file(scratch / "policy.safetensors")
    network = nn.Sequential(nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2))
    assert not network.load_state_dict(state, strict=False).missing_keys
    torch.manual_seed(0)
    obs = torch.stack([torch.randn(10_000), torch.full([10_000], 7.0)], -1)
    action = 100 + 20 * obs[:, :1].tanh() + 2 * torch.randn(10_000, 1)
    loc, raw = network(((obs - state["obs_mean"]) / state["obs_std"]).float()).chunk(2, -1)
    loc = state["action_mean"] + state["action_std"] * loc
    scale = state["action_std"] * (nn.functional.softplus(raw + 0.5254) + 0.01)
    score = torch.distributions.Normal(loc, scale).log_prob(action).mean().item()
    print(f"log-likelihood in PyTorch, where -2.11 is the best possible: {score:.3f}")
    assert score > -2.2


if __name__ == "__main__":
    for check in (check_arrays, check_remedies, check_fit):
        with tempfile.TemporaryDirectory() as temporary:
            check(Path(sys.argv[1]), Path(temporary))
        print(f"{check.__name__}: passed")
