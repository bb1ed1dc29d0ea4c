"""What the Python of a row in bench/networks.cc may use."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def encoder(x: list[Any], strides: list[int]) -> Any:
    y = x[0].detach()
    for weight, bias, stride in zip(x[1::2], x[2::2], strides, strict=True):
        y = functional.conv2d(y, weight, bias, stride).relu()
    return y


def mlp(x: list[Any], y: Any, activation: Callable[[Any], Any]) -> Any:
    for i in range(1, len(x), 2):
        y = functional.linear(activation(y) if i > 1 else y, x[i], x[i + 1])
    return y


def penalty(x: list[Any], activation: Callable[[Any], Any]) -> Any:
    given = x[0].detach().requires_grad_()
    score = mlp(x, given, activation)
    (slope,) = torch.autograd.grad(score.sum(), given, create_graph=x[1].requires_grad)
    return slope.square().sum(1, True) + (score if x[1].requires_grad else score.detach())


def in_bf16(network: Callable[[], Any]) -> Any:
    with torch.autocast(torch.empty(0).device.type, torch.bfloat16):
        return network().float()


def batch_norm(x: list[Any]) -> Any:
    return functional.batch_norm(x[0], torch.zeros(x[0].size(1)), torch.ones(x[0].size(1)), x[1], x[2], True)


SCOPE: dict[str, Any] = {helper.__name__: helper for helper in (encoder, mlp, penalty, in_bf16, batch_norm)}
