"""Exports small policies with PyTorch, and records their outputs, for tests/onnx.

Run it with `./dev record`. Its argument is the folder to fill.
"""

import sys
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
from onnx_policies import policies
from safetensors.torch import save_file

# The opset, whether the batch is free, whether it is from the newer exporter, and whether the weights lie apart.
EXPORTS: dict[str, tuple[Any, ...]] = {
    "mlp": (18, False, True, True),
    "lstm": (11, False, False),
    "gru": (9, True, False),
    "pixels": (9, False, False),
    "signal": (13, True, False),
    "attention": (17, False, False),
    "shifts": (18, True, True),
    "decoder": (13, False, False),
}

WRITTEN = {
    "unknown_ops": """(float[1,2] x) => (float[1,2] y) {
        a = Det(x)
        b = com.example.Magic(a)
        y = Relu(b)
    }""",
    # Normalises, scales and bounds its input, and gives zeros unless any of it is far from 0.
    "gated": """(float[1,2] x) => (float[1,2] y)
        <float[2] mean = {1, 1}, float[2,2] w = {2, 0, 0, 2}, float[2] high = {3, 3}, float least = {0.001}> {
        centred = Sub(x, mean)
        scaled = MatMul(centred, w)
        bounded = Min(scaled, high)
        size = ReduceL2(x)
        is_moving = Greater(size, least)
        gate = Cast<to = 1>(is_moving)
        y = Mul(bounded, gate)
    }""",
    # Doubles its input as often as it has columns, and then negates it if its sum is over 10.
    "control": """(float[N,M] x) => (float[N,M] y) <int64 one = {1}, float ten = {10}> {
        shape = Shape(x)
        rounds = Gather(shape, one)
        grown = Loop(rounds, "", x) <body = body (int64 i, bool go, float[N,M] v) => (bool on, float[N,M] w) {
            on = Identity(go)
            w = Add(v, v)
        }>
        total = ReduceSum<keepdims = 0>(grown)
        is_large = Greater(total, ten)
        y = If(is_large) <then_branch = yes () => (float[N,M] a) { a = Neg(grown) },
                          else_branch = no () => (float[N,M] b) { b = Identity(grown) }>
    }""",
}


def main(folder: Path) -> None:
    expected: dict[str, Any] = {}
    for name, policy in policies().items():
        policy.export(folder / f"{name}.onnx", *EXPORTS[name])
        inputs = policy.inputs(3)
        expected |= {f"{name}/in{i}": x for i, x in enumerate(inputs)}
        expected |= {f"{name}/out{i}": x.clone() for i, x in enumerate(policy.outputs(inputs))}
    save_file(expected, folder / "onnx_outputs.safetensors")
    for name, text in WRITTEN.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "com.example": 1]> {name} {text}')
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
