"""What the Python of a row in the table of cases may use."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, distributions, nn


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


def tanh_normal(loc: Tensor, scale: Tensor, low: float, high: float | Tensor) -> distributions.Distribution:
    squash = [distributions.TanhTransform(), distributions.AffineTransform((high + low) / 2, (high - low) / 2)]
    return distributions.TransformedDistribution(distributions.Normal(loc, scale), squash)


def train(norm: nn.Module, x: list[Tensor]) -> Any:
    """One call of a BatchNorm, and its running statistics after that."""
    return call(norm, x, 1, x[0]), norm.running_mean, norm.running_var


def attend(x: list[Tensor], first: int, *arguments: Any, batch_first: bool = False) -> Any:
    layer = nn.MultiheadAttention(x[0].size(-1), 2, batch_first=batch_first, device="meta")
    return call(layer, x, first, *arguments)


def definite(x: Tensor) -> Tensor:
    return x + x.mT + 10 * torch.eye(x.size(-1))


def steady(x: Tensor) -> Tensor:
    return x + 4 * torch.eye(x.size(-1))


def correlated(loc: Tensor, x: Tensor) -> distributions.Distribution:
    return distributions.MultivariateNormal(loc, scale_tril=steady(x).tril(), validate_args=False)


HELPERS = (call, with_resets, put, tanh_normal, train, attend, definite, steady, correlated)

SCOPE: dict[str, Any] = {
    **{helper.__name__: helper for helper in HELPERS},
    "torch": torch,
    "nn": nn,
    "F": nn.functional,
    "D": distributions,
    "pad_sequence": nn.utils.rnn.pad_sequence,
    "with_log_prob": lambda distribution, value: (value, distribution.log_prob(value)),
}

# A machine that the GPU kit visits may lack these, and then leaves out the rows that name them.
with suppress(ImportError):
    import tensordict
    import tensordict.nn
    from tensordict import TensorDict
    from torchrl.objectives.value.functional import generalized_advantage_estimate

    SCOPE |= {
        "tensordict": tensordict,
        "Mod": tensordict.nn.TensorDictModule,
        "Seq": tensordict.nn.TensorDictSequential,
        "extractor": tensordict.nn.NormalParamExtractor,
        "gae": torch.no_grad()(generalized_advantage_estimate),
        "tree": lambda x: TensorDict({"a": x[0], "next": TensorDict({"b": x[1]}, x[1].shape[:3])}, x[0].shape),
    }


def flatten(result: Any) -> list[Tensor]:
    """As in tests/ops/cases.h."""
    if isinstance(result, Tensor):
        return [result]
    if hasattr(result, "batch_size"):
        entries = [result[key] for key in sorted(result.keys())]
        return [torch.tensor(result.batch_size, dtype=torch.int64), *flatten(entries)]
    return [tensor for part in result for tensor in flatten(part)]
