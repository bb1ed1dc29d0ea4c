"""Writes files as people really save them, with the real NumPy, safetensors and PyTorch, for tests/files to load.

Run it with `./dev record`. Its argument is the folder to fill.
"""

import io
import pickle
import sys
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors.numpy
import torch

TYPES = ["b1", "u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
GRID = np.arange(24, dtype="f4").reshape(2, 3, 4)


def extremes(code: str) -> Any:
    if code[0] in "iu":
        return np.array([np.iinfo(code).min, 1, min(np.iinfo(code).max, 2**63 - 1)], code)
    return np.array([0, 1, 1] if code == "b1" else [-2.5, 1, np.finfo(code).max], code)


def npy_bytes(array: Any, version: tuple[int, int] | None = None) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def record_arrays(folder: Path) -> None:
    arrays = {code: extremes(code) for code in TYPES}
    arrays |= {f"big/{code}": extremes(code).astype(f">{code}") for code in TYPES}
    arrays |= {"fortran": np.asfortranarray(GRID), "big/fortran": np.asfortranarray(GRID.astype(">i2"))}
    arrays |= {"scalar": np.array(2.5), "größe": np.zeros((0, 4), "i4")}
    arrays |= {"name": np.array("Pendel ü€😀"), "labels": np.array(["a", "", "größe"], ">U6"), "raw": np.array(b"xy")}
    np.savez(folder / "stored.npz", **arrays)
    np.savez_compressed(folder / "compressed.npz", **arrays)
    np.savez(folder / "empty.npz")
    # Every size and offset then takes the form that it has past 4 GiB.
    with mock.patch("zipfile.ZIP64_LIMIT", 0):
        np.savez_compressed(folder / "zip64.npz", GRID, second=GRID)
    with zipfile.ZipFile(folder / "repacked.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.mkdir("run")
        archive.writestr("run/grid.npy", npy_bytes(GRID))
        archive.writestr("__MACOSX/run/._grid.npy", b"\0\5\x16\7")

    for major in (1, 2, 3):
        (folder / f"version_{major}.npy").write_bytes(npy_bytes(GRID, (major, 0)))
    np.save(folder / "fortran.npy", np.asfortranarray(GRID.astype(">f8")))
    with open(folder / "several.npy", "wb") as file:
        # The second array then starts at an odd byte.
        for array in (np.array([7], "u1"), GRID, np.array(["text"])):
            np.save(file, array)

    bare = safetensors.numpy.save({"grid": GRID})
    (folder / "bare.safetensors").write_bytes(bare)
    # Other writers do not pad the header.
    length = int.from_bytes(bare[:8], "little")
    unaligned = (length + 1).to_bytes(8, "little") + bare[8 : 8 + length] + b" " + bare[8 + length :]
    (folder / "unaligned.safetensors").write_bytes(unaligned)


def record_pickles(folder: Path) -> None:
    objects = np.array([1.5, 2.5], object)
    np.save(folder / "objects.npy", objects)
    np.save(folder / "dict.npy", np.array({"x": GRID}))
    np.savez(folder / "objects.npz", x=GRID, infos=objects)
    np.save(folder / "records.npy", np.zeros(2, [("obs", "f4"), ("action", "i4")]))
    np.save(folder / "complex.npy", np.zeros(2, "c8"))
    (folder / "dict.pkl").write_bytes(pickle.dumps({"x": GRID}))
    torch.save({"x": torch.from_numpy(GRID)}, folder / "weights.pt")
    torch.save({"x": torch.from_numpy(GRID)}, folder / "legacy.pt", _use_new_zipfile_serialization=False)


def record_demonstrations(folder: Path) -> None:
    """For examples/fit.cc. The noise of 2 allows a log-likelihood of about -2.11 at best."""
    random = np.random.default_rng(0)
    obs = np.stack([random.normal(size=(8, 100)), np.full((8, 100), 7.0)], -1).astype("f2")
    action = (100 + 20 * np.tanh(obs[..., 0].astype("f4")) + 2 * random.normal(size=(8, 100))).astype("f4")
    broken = obs.copy()
    broken[5, 17, 1] = np.nan
    np.savez_compressed(folder / "demonstrations.npz", obs=obs, action=action, broken=broken, short=action[:, 1:])


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(exist_ok=True)
    record_arrays(target)
    record_pickles(target)
    record_demonstrations(target)
