"""Small policies of each kind that people export, as PyTorch's two exporters write them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import nn
from torch.nn import functional


class Network(nn.Module):
    def __init__(self, call: Callable[..., Any], *parts: Any) -> None:
        super().__init__()
        self.call, self.parts = call, nn.ModuleList(parts)

    def forward(self, *inputs: Any) -> Any:
        return self.call(*self.parts, *inputs)


@dataclass
class Policy:
    network: Any
    # Each input's shape, with -1 for the batch.
    shapes: list[tuple[int, ...]]
    least_opset: int = 9

    def inputs(self, batch: int) -> tuple[Any, ...]:
        return tuple(torch.randn([batch if size < 0 else size for size in shape]) for shape in self.shapes)

    def outputs(self, inputs: tuple[Any, ...]) -> list[Any]:
        with torch.no_grad():
            results = self.network(*inputs)
        return [x.contiguous() for x in (results if isinstance(results, tuple) else [results])]

    def export(self, path: Path, opset: int, is_free: bool, is_dynamo: bool, external_data: bool = False) -> None:
        example = self.inputs(2 if is_free else 1)
        names = [f"in{i}" for i in range(len(example))]
        options: dict[str, Any] = {"output_names": [f"out{i}" for i in range(len(self.outputs(example)))]}
        axes = [{shape.index(-1): "batch"} for shape in self.shapes]
        if is_free and is_dynamo:
            options["dynamic_shapes"] = (tuple(axes),)
        elif is_free:
            options["dynamic_axes"] = dict(zip(names, axes, strict=True))
        options |= {"input_names": names, "opset_version": opset, "dynamo": is_dynamo, "external_data": False}
        torch.onnx.export(self.network, example, path, verbose=False, **options)
        model = onnx.load(path)
        # The notes name the files of the machine that exported.
        for node in model.graph.node:
            node.ClearField("metadata_props")
            node.ClearField("doc_string")
        location = f"{path.name}.data"
        path.with_name(location).unlink(missing_ok=True)
        onnx.save(model, path, save_as_external_data=external_data, location=location, size_threshold=64)


def gaussian(body: Any, obs: Any) -> Any:
    loc, raw = body(obs.clamp(-1.5, 1.5)).chunk(2, -1)
    return loc.tanh(), functional.softplus(raw) + 0.01


def with_lstm(lstm: Any, head: Any, obs: Any, h: Any, c: Any) -> Any:
    y, (h, c) = lstm(obs.unsqueeze(0), (h, c))
    return head(y.squeeze(0)), h, c


def with_history(embed: Any, encoder: Any, obs: Any) -> Any:
    mask = torch.ones(obs.size(1), obs.size(1)).triu(1) > 0
    return encoder(embed(obs), mask)[:, -1]


def with_shifts(head: Any, obs: Any, history: Any) -> Any:
    history = torch.cat([history[:, 1:], obs[:, None]], 1)
    features = history.view(history.size(0), -1).clone()
    features[:, 2:4] = features[:, [5, 0]] * 2
    logits = head(torch.where(features > 0, features, features.sin()))
    return logits.log_softmax(-1).gather(1, logits.argmax(1, keepdim=True)), logits.topk(2).values, history


def policies() -> dict[str, Policy]:
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(4)
    norm(torch.randn(8, 4, 2, 2) + 1)
    pixels = [nn.Conv2d(2, 4, 3, 2, 1), nn.ReLU(), norm, nn.MaxPool2d(2), nn.Conv2d(4, 4, 2, groups=2), nn.Flatten()]
    signal = [
        nn.Conv1d(2, 4, 3, dilation=2),
        nn.GroupNorm(2, 4),
        nn.Mish(),
        nn.AvgPool1d(2),
        nn.ConvTranspose1d(4, 2, 4, 2),
    ]
    mlp = [nn.Linear(5, 8), nn.ELU(), nn.Linear(8, 8), nn.LayerNorm(8), nn.SiLU(), nn.Linear(8, 4)]
    encoder = nn.TransformerEncoderLayer(4, 2, 6, activation="gelu", batch_first=True)
    gru = nn.GRU(3, 4, batch_first=True, bidirectional=True)
    decoder = [
        nn.Upsample(scale_factor=2),
        nn.Conv2d(2, 4, 3),
        nn.PixelShuffle(2),
        nn.Upsample((5, 7), mode="bilinear"),
    ]
    result = {
        "mlp": Policy(Network(gaussian, nn.Sequential(*mlp)), [(-1, 5)]),
        "lstm": Policy(Network(with_lstm, nn.LSTM(3, 4, 2), nn.Linear(4, 2)), [(-1, 3), (2, -1, 4), (2, -1, 4)]),
        "gru": Policy(Network(lambda gru, obs: gru(obs)[0][:, -1], gru), [(-1, 4, 3)]),
        "pixels": Policy(Network(lambda net, obs: net(obs), nn.Sequential(*pixels, nn.Linear(4, 3))), [(-1, 2, 8, 8)]),
        "signal": Policy(Network(lambda net, obs: net(obs), nn.Sequential(*signal)), [(-1, 2, 12)]),
        "attention": Policy(Network(with_history, nn.Linear(3, 4), encoder), [(-1, 5, 3)], 14),
        "shifts": Policy(Network(with_shifts, nn.Linear(6, 4)), [(-1, 2), (-1, 3, 2)], 11),
        "decoder": Policy(Network(lambda net, obs: net(obs), nn.Sequential(*decoder)), [(-1, 2, 3, 4)], 11),
    }
    for policy in result.values():
        policy.network.eval()
    return result
