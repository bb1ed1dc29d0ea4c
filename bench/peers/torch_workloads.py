"""The workloads in PyTorch, on any device: eager, or compiled and replayed as one CUDA graph."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

Tensors = dict[str, Any]
Step = Callable[[], tuple[Any, ...]]

SOFTPLUS_BIAS = math.log(math.expm1(0.99))
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def add(a: Any, b: Any) -> tuple[Any]:
    return (a + b,)


def extract(x: Any) -> tuple[Any, Any]:
    loc, raw = x.chunk(2, -1)
    return loc, (functional.softplus(raw + SOFTPLUS_BIAS) + 0.01).clamp_min(1e-4)


def policy(weights: Tensors, obs: Any) -> tuple[Any, Any]:
    x = obs
    for layer in "024":
        x = functional.linear(x if layer == "0" else x.tanh(), weights[f"{layer}.weight"], weights[f"{layer}.bias"])
    return extract(x)


def act(weights: Tensors, obs: Any) -> tuple[Any, Any, Any]:
    loc, scale = policy(weights, obs)
    return loc, scale, torch.addcmul(loc, scale, torch.randn_like(loc))


def loss_of(weights: Tensors, obs: Any, action: Any) -> Any:
    loc, scale = policy(weights, obs)
    return (0.5 * ((action - loc) / scale).square() + scale.log()).mean() + LOG_ROOT_TWO_PI


def make_step(name: str, inputs: Tensors, is_compiled: bool) -> Step:
    """Takes over `inputs`. On the CPU, compiling traces the same graphs but makes no code, so it needs no compiler."""
    is_cuda = next(iter(inputs.values())).is_cuda

    def prepare(function: Callable[..., Any]) -> Any:
        backend = "inductor" if is_cuda else "aot_eager"
        return torch.compile(function, backend=backend, fullgraph=True, dynamic=False) if is_compiled else function

    if name == "add":
        return partial(prepare(add), inputs["a"], inputs["b"])
    if name == "extractor":
        return partial(prepare(extract), inputs["x"])
    if name == "extractor_and_gradient":
        x, seeds, forward = inputs["x"].requires_grad_(), [inputs["seed"]] * 2, prepare(extract)
        return lambda: tuple(torch.autograd.grad(forward(x), x, seeds))
    obs = inputs.pop("obs")
    if name == "act":
        return partial(prepare(act), inputs, obs)

    action, forward = inputs.pop("action"), prepare(loss_of)
    parameters = [weight.requires_grad_() for weight in inputs.values()]
    adam = torch.optim.Adam(parameters, fused=True, capturable=is_cuda and is_compiled)

    def step() -> tuple[Any]:
        adam.zero_grad()
        loss = forward(inputs, obs, action)
        loss.backward()
        adam.step()
        return (loss.detach(),)

    return step


class Graph:
    """A whole step, optimizer included, with nothing copied in or out. It has run on the current stream before."""

    def __init__(self, step: Step) -> None:
        # The graph reads the tensors that `step` holds.
        self.step = step
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
            step()

    def __call__(self) -> None:
        self.graph.replay()
