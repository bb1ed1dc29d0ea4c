"""Holds sheaf's importer to ONNX's own tests and to PyTorch's exports, and its exporter to ONNX Runtime.

`./dev test --full` runs it. Its arguments are the onnx_bridge program and a device.
"""

import logging
import re
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import onnx
import onnxruntime
import torch
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from onnx_policies import policies
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).parent.parent
LEAST_SHARE_RUN = 0.9


def ops_in(graph: Any) -> set[str]:
    inner = (ops_in(each.g) for node in graph.node for each in node.attribute if each.HasField("g"))
    return {f"{node.domain}{node.op_type}" for node in graph.node}.union(*inner)


def claimed_ops() -> set[str]:
    sources = "".join(path.read_text() for path in (ROOT / "nn/onnx/load").glob("*.cc"))
    built = set(re.findall(r'\{"([A-Z]\w+)",\s', sources))
    section = (ROOT / "docs/onnx.md").read_text().split("## The ops that load")[1].split("\n## ")[0]
    listed = {op for line in section.splitlines() if line.startswith("|") for op in re.findall(r"`([A-Z]\w+)`", line)}
    assert built == listed, f"the docs and the sources differ on {built ^ listed}"
    return built


def as_tensor(value: Any) -> Any:
    """Raises a TypeError for what is no array of a type that PyTorch has."""
    value = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    if not isinstance(value, numpy.ndarray | numpy.generic):
        raise TypeError
    if value.dtype.name == "bfloat16":
        return torch.tensor(value.astype("f4")).bfloat16()
    return torch.tensor(numpy.array(value, order="C"))


def differences(actual: dict[str, Any], expected: dict[str, Any], rtol: float, atol: float) -> str:
    for name, wanted in expected.items():
        given = actual[name]
        # sheaf holds some integers in wider types.
        if given.shape != wanted.shape or (wanted.is_floating_point() and given.dtype != wanted.dtype):
            return f"{name} is {given.dtype} {list(given.shape)}, not {wanted.dtype} {list(wanted.shape)}"
        # The answers have been rounded to their type too. ONNX's own runner allows bf16 two units in the last place.
        rounding = torch.finfo(wanted.dtype).eps if wanted.is_floating_point() else 0
        allowed = 2 * rounding if wanted.dtype == torch.bfloat16 else rtol + rounding
        if not torch.allclose(given.double(), wanted.double(), allowed, atol, equal_nan=True):
            return f"{name} is off by {(given.double() - wanted.double()).abs().max():.3g}"
    return ""


def reference_outputs(case: Any) -> dict[str, Any]:
    """An op's expansion into other ops keeps the op's answers, though it may round at more places."""
    graph, inputs = case.model.graph, case.data_sets[0][0]
    results = ReferenceEvaluator(case.model).run(None, {p.name: x for p, x in zip(graph.input, inputs, strict=True)})
    return {port.name: as_tensor(x) for port, x in zip(graph.output, results, strict=True)}


def check_node_tests(bridge: str, device: str, folder: Path) -> list[str]:
    claimed, wanted, refused, faults = claimed_ops(), {}, [], []
    for case in collect_testcases(None):
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        opsets = [each.version for each in case.model.opset_import if not each.domain]
        # An op that draws has no one answer.
        if not ops_in(graph) <= claimed or min(opsets, default=0) < 9 or any("Random" in op for op in ops_in(graph)):
            continue
        try:
            given = {port.name: as_tensor(x) for port, x in zip(graph.input, inputs, strict=True)}
            wanted[case.name] = {port.name: as_tensor(x) for port, x in zip(graph.output, outputs, strict=True)}, case
            save_file(given, folder / f"{case.name}.in")
            onnx.save(case.model, folder / f"{case.name}.onnx")
        except TypeError:
            refused.append(f"{case.name}: it has a type that is none of sheaf's")
    subprocess.run([bridge, "run", folder, device], check=True)
    total = len(wanted) + len(refused)
    for name, (expected, case) in wanted.items():
        if (error := folder / f"{name}.error").exists():
            refused.append(f"{name}: {error.read_text()}")
            continue
        compare = partial(differences, load_file(folder / f"{name}.out"), rtol=case.rtol, atol=max(case.atol, 1e-6))
        if not (fault := compare(expected)):
            continue
        if "_expanded" in name and not compare(reference_outputs(case)):
            print(f"{name}: {fault}, as in ONNX's reference evaluator")
        else:
            faults.append(f"{name}: {fault}")
    (ROOT / "build/onnx_refusals.txt").write_text("\n".join(refused))
    print(f"{len(claimed)} ops: {total - len(refused)} of {total} node tests run; see build/onnx_refusals.txt")
    return faults + (["too few tests run"] if len(refused) > (1 - LEAST_SHARE_RUN) * total else [])


def check_imports(bridge: str, device: str, folder: Path) -> list[str]:
    wanted, faults = {}, []
    for kind, policy in policies().items():
        exporters = [(opset, False) for opset in {policy.least_opset, 14, 17, 20}] + [(18, True), (23, True)]
        for (opset, is_dynamo), is_free in ((each, is_free) for each in exporters for is_free in (False, True)):
            name, inputs = f"{kind} {opset} {'free' if is_free else 'fixed'}", policy.inputs(4)
            policy.export(folder / f"{name}.onnx", opset, is_free, is_dynamo, external_data=is_free)
            save_file({f"in{i}": x for i, x in enumerate(inputs)}, folder / f"{name}.in")
            wanted[name] = {f"out{i}": x for i, x in enumerate(policy.outputs(inputs))}
    subprocess.run([bridge, "run", folder, device], check=True)
    for name, expected in wanted.items():
        error = folder / f"{name}.error"
        if (
            fault := error.read_text()
            if error.exists()
            else differences(load_file(folder / f"{name}.out"), expected, 1e-5, 2e-6)
        ):
            faults.append(f"{name}: {fault}")
    print(f"{len(wanted)} of PyTorch's exports were run")
    return faults


def check_exports(bridge: str, device: str, folder: Path) -> list[str]:
    subprocess.run([bridge, "export", folder, device], check=True)
    paths, faults = sorted(folder.glob("*.onnx")), []
    for path in paths:
        try:
            onnx.checker.check_model(path, full_check=True)
            session, inputs = onnxruntime.InferenceSession(path), load_file(path.with_suffix(".in"))
            results = session.run(None, {name: x.numpy() for name, x in inputs.items()})
            actual = {port.name: torch.tensor(x) for port, x in zip(session.get_outputs(), results, strict=True)}
            fault = differences(actual, load_file(path.with_suffix(".out")), 2e-5, 1e-5)
        except Exception as error:
            fault = str(error)
        faults += [f"{path.stem}: {fault}"] if fault else []
    print(f"{len(paths)} exports were given to ONNX Runtime, and {len(list(folder.glob('*.error')))} were refused")
    return faults if paths else ["nothing was exported"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for check in (check_node_tests, check_imports, check_exports):
        with tempfile.TemporaryDirectory() as temporary:
            if found := check(sys.argv[1], sys.argv[2], Path(temporary)):
                sys.exit("\n".join(found))
