"""Records what PyTorch, tensordict and safetensors give, as the fixtures that the tests hold sheaf to.

Run it with `./dev record`. Its arguments are the file that `list_cases` wrote and the fixtures folder.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import tensordict
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, distributions, nn
from torch_cases import SCOPE, flatten

VERSIONS = {"torch": str(torch.__version__), "tensordict": str(tensordict.__version__)}


def numbered(prefix: str, tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{i}": tensor.detach().contiguous().clone() for i, tensor in enumerate(tensors)}


def record_case(name: str, expression: str, x: list[Tensor]) -> dict[str, Tensor]:
    outputs = flatten(eval(expression, {**SCOPE, "x": x}))
    sums = [(y.flatten() * (torch.arange(y.numel()) + i).cos()).sum() for i, y in enumerate(outputs)]
    if any(total.requires_grad for total in sums):
        torch.autograd.backward([total for total in sums if total.requires_grad])
    return {
        **numbered(f"{name}/output", outputs),
        **numbered(f"{name}/grad", (torch.zeros_like(t) if t.grad is None else t.grad for t in x)),
        f"{name}/reached": torch.tensor([t.grad is not None for t in x]),
    }


def record_cases(listing: Path) -> dict[str, Tensor]:
    inputs = load_file(listing)
    with safe_open(listing, "pt") as file:
        expressions = {name: text for name, text in file.metadata().items() if name != "sheaf"}
    recorded: dict[str, Tensor] = {}
    for name, expression in expressions.items():
        x: list[Tensor] = []
        while (tensor := inputs.get(f"{name}/{len(x)}")) is not None:
            x.append(tensor.clone().requires_grad_(tensor.is_floating_point()))
        try:
            recorded |= record_case(name, expression, x)
        except Exception:
            # A case may make no sense on degenerate inputs, and is then left out.
            if not name.endswith((" with no axes", " with no rows", " with no columns")):
                raise
    return recorded


class Policy(nn.Module):
    """The twin of the one in tests/nn/training_test.cc."""

    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.LSTM(3, 4)
        self.head = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4))

    def forward(self, obs: Tensor, action: Tensor) -> Any:
        loc, scale = SCOPE["extractor"]()(self.head(self.memory(obs)[0]))
        return -distributions.Normal(loc, scale).log_prob(action).mean()


OPTIMIZERS: dict[str, Callable[[Policy], torch.optim.Optimizer]] = {
    "sgd": lambda p: torch.optim.SGD(p.parameters(), 0.05, momentum=0.9, dampening=0.1, weight_decay=0.01),
    "nesterov": lambda p: torch.optim.SGD(p.parameters(), 0.05, momentum=0.9, nesterov=True),
    "adam": lambda p: torch.optim.Adam(p.parameters(), 0.01, betas=(0.8, 0.99), weight_decay=0.01),
    "adamw": lambda p: torch.optim.AdamW(
        [{"params": p.memory.parameters()}, {"params": p.head.parameters(), "lr": 0.003, "weight_decay": 0.5}], 0.01
    ),
}


def record_training() -> dict[str, Tensor]:
    """Twenty steps in f32 with each optimizer, with clipping, and a change of rate after ten."""
    torch.manual_seed(0)
    start = Policy().state_dict()
    obs, action = torch.randn(5, 8, 3), torch.randn(5, 8, 2)
    recorded = {"obs": obs, "action": action} | {f"start/{key}": value for key, value in start.items()}
    for name, make_optimizer in OPTIMIZERS.items():
        policy = Policy()
        policy.load_state_dict(start)
        optimizer, losses = make_optimizer(policy), []
        for step in range(20):
            if step == 10:
                optimizer.param_groups[0]["lr"] /= 2
            optimizer.zero_grad()
            loss = policy(obs, action)
            loss.backward()
            nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
            optimizer.step()
            losses.append(loss.detach())
        recorded[f"{name}/losses"] = torch.stack(losses)
        recorded |= {f"{name}/end/{key}": value for key, value in policy.state_dict().items()}
    return recorded


def record_foreign_file(path: Path) -> None:
    """Every type that NumPy shares with safetensors, and awkward names and shapes."""
    types = ["bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float64"]
    arrays = {name: np.array([0, 1, 100]).astype(name) for name in types}
    arrays |= {"negative": np.array([-128, -1], "int8"), "a/b": np.array(2.5, "float32")}
    arrays |= {"größe": np.zeros((0, 4), "int32"), "/odd//name": np.ones(1, "float32")}
    safetensors.numpy.save_file(arrays, path, {"format": "np"})


def main(listing: Path, fixtures: Path) -> None:
    save_file(record_training(), fixtures / "training.safetensors", VERSIONS)
    record_foreign_file(fixtures / "foreign.safetensors")
    torch.set_default_dtype(torch.float64)
    save_file(record_cases(listing), fixtures / "cases.safetensors", VERSIONS)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
