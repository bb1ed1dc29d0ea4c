"""The whole updates of bench/updates.cc in eager PyTorch, on any device."""

import copy
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch_workloads import LOG_ROOT_TWO_PI, Step, Tensors, extract


def weights_of(inputs: Tensors, name: str) -> Tensors:
    return {key.removeprefix(f"{name}/"): value for key, value in inputs.items() if key.startswith(f"{name}/")}


def mlp(inputs: Tensors, name: str, activation: Callable[[], Any]) -> Any:
    weights = weights_of(inputs, name)
    sizes = [weights[f"{i}.weight"].shape[::-1] for i in range(0, len(weights), 2)]
    net = nn.Sequential(*[layer for size in sizes for layer in (nn.Linear(*size), activation())][:-1])
    net.load_state_dict(weights, assign=True)
    return net


def adam(parameters: Any, lr: float = 1e-3) -> Any:
    return torch.optim.Adam(parameters, lr, fused=True)


def descend(optimizer: Any, loss: Any) -> Any:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def sample(actor: Any, obs: Any, noise: Any) -> tuple[Any, Any]:
    """A Normal's sample, and the log-probability of each element."""
    loc, scale = extract(actor(obs))
    noise = torch.randn_like(loc) if noise is None else noise
    return loc + scale * noise, -0.5 * noise.square() - scale.log() - LOG_ROOT_TWO_PI


def sac(x: Tensors) -> Step:
    actor, critics = mlp(x, "actor", nn.ReLU), nn.ModuleList(mlp(x, name, nn.ReLU) for name in ("q1", "q2"))
    targets, noises = copy.deepcopy(critics), iter([x["noise"]] * 2)
    actor_adam, critic_adam = adam(actor.parameters()), adam(critics.parameters())

    def worth(q: Any, obs: Any, noise: Any) -> Any:
        u, log_prob = sample(actor, obs, noise)
        log_prob = (log_prob - 2 * (math.log(2) - u - functional.softplus(-2 * u))).sum(-1, keepdim=True)
        pair = torch.cat([obs, u.tanh()], -1)
        return torch.minimum(q[0](pair), q[1](pair)) - 0.2 * log_prob

    def step() -> tuple[Any, Any]:
        noise = next(noises, None)
        with torch.no_grad():
            target = x["reward"] + 0.99 * worth(targets, x["next"], noise)
        pair = torch.cat([x["obs"], x["action"]], -1)
        first, second = (functional.mse_loss(q(pair), target) for q in critics)
        critic_loss = descend(critic_adam, first + second)
        critics.requires_grad_(False)
        actor_loss = descend(actor_adam, -worth(critics, x["obs"], noise).mean())
        critics.requires_grad_(True)
        with torch.no_grad():
            torch._foreach_lerp_(list(targets.parameters()), list(critics.parameters()), 0.005)
        return critic_loss, actor_loss

    return step


def act_and_value(x: Tensors) -> Step:
    actor, critic, noises = mlp(x, "actor", nn.Tanh), mlp(x, "critic", nn.Tanh), iter([x["noise"]] * 2)

    def step() -> tuple[Any, Any, Any]:
        with torch.inference_mode():
            action, log_prob = sample(actor, x["obs"], next(noises, None))
            return action, log_prob.sum(-1), critic(x["obs"])

    return step


def ppo(activation: Callable[[], Any], x: Tensors) -> Step:
    actor, critic, log_std = mlp(x, "actor", activation), mlp(x, "critic", activation), nn.Parameter(x["log_std"])
    parameters = [*actor.parameters(), *critic.parameters(), log_std]
    optimizer, advantage, returns, old_value = adam(parameters, 1e-5), x["advantage"], x["returns"], x["old_value"]

    def step() -> tuple[Any]:
        policy = torch.distributions.Normal(actor(x["obs"]), log_std.exp(), validate_args=False)
        ratio, value = (policy.log_prob(x["action"]).sum(-1) - x["old_log_prob"]).exp(), critic(x["obs"]).squeeze(-1)
        scaled = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        clipped = old_value + (value - old_value).clamp(-0.2, 0.2)
        loss = torch.maximum(-scaled * ratio, -scaled * ratio.clamp(0.8, 1.2)).mean() - 0.01 * log_std.sum()
        loss = loss + 0.5 * torch.maximum((value - returns).square(), (clipped - returns).square()).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 0.5, foreach=True)
        optimizer.step()
        return (loss.detach(),)

    return step


def lstm(x: Tensors) -> Step:
    layer = nn.LSTM(x["x"].size(-1), x["lstm/weight_hh_l0"].size(1), device=x["x"].device)
    layer.load_state_dict(weights_of(x, "lstm"))
    optimizer = adam(layer.parameters())
    return lambda: (descend(optimizer, layer(x["x"])[0].square().mean()),)


def transformer(x: Tensors) -> Step:
    width, heads = x["x"].size(-1), int(x["heads"])
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
    names = {"self_attn.in_proj_": "qkv/", "self_attn.out_proj.": "out/", "linear1.": "feed/0.", "linear2.": "feed/2."}
    names |= {"norm1.": "norm1/", "norm2.": "norm2/"}
    pairs = itertools.product(names.items(), ("weight", "bias"))
    layer.load_state_dict({theirs + kind: x[ours + kind] for (theirs, ours), kind in pairs}, assign=True)
    optimizer = adam(layer.parameters())
    return lambda: (descend(optimizer, layer(x["x"]).square().mean()),)


def reward(x: Tensors) -> Step:
    a, b, c = x["a"], x["b"], x["c"]
    return lambda: (
        ((-4 * (a - b).square()).exp() - 0.01 * (c * a).abs() - 0.1 * (b.abs() - 0.9).clamp_min(0)).sum(-1),
    )


MAKERS: dict[str, Callable[[Tensors], Step]] = {
    **{make.__name__: make for make in (sac, act_and_value, lstm, transformer, reward)},
    "ppo_tanh": partial(ppo, nn.Tanh),
    "ppo_elu": partial(ppo, nn.ELU),
}
