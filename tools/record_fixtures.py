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
import tensordict.nn
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, distributions, nn
from torchrl.objectives.value.functional import generalized_advantage_estimate

VERSIONS = {"torch": str(torch.__version__), "tensordict": str(tensordict.__version__)}


def call(module: nn.Module, x: list[Tensor], first: int, *arguments: Any) -> Any:
    """Calls `module` with the inputs from `first` on as its parameters."""
    names = [name for name, _ in module.named_parameters()]
    return torch.func.functional_call(module, dict(zip(names, x[first:], strict=True)), arguments)


def with_resets(module: nn.Module, x: list[Tensor]) -> Any:
    """Runs a recurrent module step by step over x[0], and zeroes its state wherever x[1] holds."""
    outputs, state = [], None
    for step, reset in zip(x[0], x[1], strict=True):
        keep = ~reset[:, None]
        if state is not None:
            state = tuple(part * keep for part in state) if isinstance(state, tuple) else state * keep
        output, state = call(module, x, 2, step[None], state)
        outputs.append(output)
    return torch.cat(outputs), state


def put(target: Any, index: Any, values: Any) -> Any:
    result = target.clone()
    result[index] = values
    return result


def tree(x: list[Tensor]) -> TensorDict:
    return TensorDict({"a": x[0], "next": TensorDict({"b": x[1]}, [2, 3, 2])}, [2, 3])


def tanh_normal(loc: Tensor, scale: Tensor, low: float, high: float | Tensor) -> distributions.Distribution:
    squash = [distributions.TanhTransform(), distributions.AffineTransform((high + low) / 2, (high - low) / 2)]
    return distributions.TransformedDistribution(distributions.Normal(loc, scale), squash)


SCOPE: dict[str, Any] = {
    **{helper.__name__: helper for helper in (call, with_resets, put, tree, tanh_normal)},
    "torch": torch,
    "nn": nn,
    "F": nn.functional,
    "D": distributions,
    "tensordict": tensordict,
    "Mod": tensordict.nn.TensorDictModule,
    "Seq": tensordict.nn.TensorDictSequential,
    "extractor": tensordict.nn.NormalParamExtractor,
    "pad_sequence": nn.utils.rnn.pad_sequence,
    "gae": torch.no_grad()(generalized_advantage_estimate),
    "with_log_prob": lambda distribution, value: (value, distribution.log_prob(value)),
}


def flatten(result: Any) -> list[Tensor]:
    """As in tests/ops/cases.h."""
    if isinstance(result, Tensor):
        return [result]
    if isinstance(result, TensorDictBase):
        entries = [result[key] for key in sorted(result.keys())]
        return [torch.tensor(result.batch_size, dtype=torch.int64), *flatten(entries)]
    return [tensor for part in result for tensor in flatten(part)]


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
