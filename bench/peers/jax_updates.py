"""The whole updates of bench/updates.cc in JAX, each compiled whole by `jit`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree import map as each
from jax_workloads import Arrays, extract

Step = Callable[[], Any]
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def layer(x: Arrays, prefix: str, suffix: str = "") -> tuple[Any, Any]:
    return x[f"{prefix}weight{suffix}"].T, x[f"{prefix}bias{suffix}"]


def mlp(x: Arrays, name: str) -> list[tuple[Any, Any]]:
    return [layer(x, f"{name}/{i}.") for i in range(0, sum(key.startswith(f"{name}/") for key in x), 2)]


def run(layers: Any, x: Any, activation: Callable[[Any], Any] = jax.nn.relu) -> Any:
    for weight, bias in layers[:-1]:
        x = activation(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def trained(weights: Any) -> Any:
    return each(jnp.copy, weights), each(jnp.zeros_like, weights), each(jnp.zeros_like, weights), jnp.zeros(())


def descend(state: Any, loss_of: Callable[[Any], Any], lr: float = 1e-3, max_norm: float = 0) -> tuple[Any, Any]:
    weights, means, squares, steps = state
    loss, grads = jax.value_and_grad(loss_of)(weights)
    if max_norm:
        norm = jnp.sqrt(sum((grad * grad).sum() for grad in jax.tree.leaves(grads)))
        grads = each(lambda grad: grad * jnp.minimum(1, max_norm / (norm + 1e-6)), grads)
    steps += 1
    means = each(lambda mean, grad: 0.9 * mean + 0.1 * grad, means, grads)
    squares = each(lambda square, grad: 0.999 * square + 0.001 * grad * grad, squares, grads)

    def moved(weight: Any, mean: Any, square: Any) -> Any:
        return weight - lr / (1 - 0.9**steps) * mean / (jnp.sqrt(square / (1 - 0.999**steps)) + 1e-8)

    return (each(moved, weights, means, squares), means, squares, steps), loss


def repeated(update: Callable[..., tuple[Any, Any]], state: Any, x: Arrays) -> Step:
    """`update(state, data)` gives the next state and the results. The data loses its noise after two calls."""
    compiled, data, calls = jax.jit(update, donate_argnums=0), {key: x[key] for key in x if "/" not in key}, 0

    def step() -> Any:
        nonlocal state, calls
        state, results = jax.block_until_ready(compiled(state, data))
        if (calls := calls + 1) == 2:
            data.pop("noise", None)
        return results

    return step


def sample(outputs: Any, x: Arrays, key: Any) -> tuple[Any, Any]:
    loc, scale = extract(outputs)
    noise = x["noise"] if "noise" in x else jax.random.normal(key, loc.shape)
    return loc + scale * noise, -0.5 * noise**2 - jnp.log(scale) - LOG_ROOT_TWO_PI


def sac(given: Arrays) -> Step:
    def update(state: Any, x: Arrays) -> tuple[Any, Any]:
        actor, critics, targets, key = state
        key, first, second = jax.random.split(key, 3)

        def worth(policy: Any, q: Any, obs: Any, key: Any) -> Any:
            u, log_prob = sample(run(policy, obs), x, key)
            log_prob = (log_prob - 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))).sum(-1, keepdims=True)
            return jnp.minimum(*(run(one, jnp.concatenate([obs, jnp.tanh(u)], -1)) for one in q)) - 0.2 * log_prob

        target = x["reward"] + 0.99 * worth(actor[0], targets, x["next"], first)
        pair = jnp.concatenate([x["obs"], x["action"]], -1)
        critics, critic_loss = descend(critics, lambda q: sum(((run(one, pair) - target) ** 2).mean() for one in q))
        actor, actor_loss = descend(actor, lambda policy: -worth(policy, critics[0], x["obs"], second).mean())
        targets = each(lambda old, new: old + 0.005 * (new - old), targets, critics[0])
        return (actor, critics, targets, key), (critic_loss, actor_loss)

    q = [mlp(given, "q1"), mlp(given, "q2")]
    return repeated(update, (trained(mlp(given, "actor")), trained(q), q, jax.random.key(0)), given)


def act_and_value(given: Arrays) -> Step:
    def update(key: Any, x: Arrays) -> tuple[Any, Any]:
        key, used = jax.random.split(key)
        action, log_prob = sample(run(x["actor"], x["obs"], jnp.tanh), x, used)
        return key, (action, log_prob.sum(-1), run(x["critic"], x["obs"], jnp.tanh))

    return repeated(update, jax.random.key(0), given | {name: mlp(given, name) for name in ("actor", "critic")})


def ppo(activation: Callable[[Any], Any], given: Arrays) -> Step:
    def loss_of(x: Arrays, weights: Any) -> Any:
        actor, critic, log_std = weights
        z = (x["action"] - run(actor, x["obs"], activation)) / jnp.exp(log_std)
        ratio = jnp.exp((-0.5 * z**2 - log_std - LOG_ROOT_TWO_PI).sum(-1) - x["old_log_prob"])
        value, advantage = run(critic, x["obs"], activation)[:, 0], x["advantage"]
        scaled = (advantage - advantage.mean()) / (advantage.std(ddof=1) + 1e-8)
        clipped = x["old_value"] + jnp.clip(value - x["old_value"], -0.2, 0.2)
        loss = jnp.maximum(-scaled * ratio, -scaled * jnp.clip(ratio, 0.8, 1.2)).mean() - 0.01 * log_std.sum()
        return loss + 0.5 * jnp.maximum((value - x["returns"]) ** 2, (clipped - x["returns"]) ** 2).mean()

    start = trained((mlp(given, "actor"), mlp(given, "critic"), given["log_std"]))
    return repeated(lambda state, x: descend(state, partial(loss_of, x), 1e-5, 0.5), start, given)


def lstm(given: Arrays) -> Step:
    def loss_of(x: Any, weights: Any) -> Any:
        def cell(state: Any, gates: Any) -> tuple[Any, Any]:
            i, f, g, o = jnp.split(gates + run(weights[1:], state[0]), 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros((x.shape[1], weights[1][0].shape[0]))
        return (jax.lax.scan(cell, (zeros, zeros), run(weights[:1], x))[1] ** 2).mean()

    start = trained([layer(given, "lstm/", "_ih_l0"), layer(given, "lstm/", "_hh_l0")])
    return repeated(lambda state, x: descend(state, partial(loss_of, x["x"])), start, given)


def transformer(given: Arrays) -> Step:
    heads = int(given["heads"])

    def loss_of(x: Any, weights: Any) -> Any:
        norm1, norm2, qkv, out, *feed = weights
        parts = run([qkv], jax.nn.standardize(x) * norm1[0] + norm1[1]).reshape(*x.shape[:2], 3, heads, -1)
        q, k, v = parts.transpose(2, 0, 3, 1, 4)
        seen = jax.nn.softmax(q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])) @ v
        y = x + run([out], seen.swapaxes(1, 2).reshape(x.shape))
        fed = run(feed, jax.nn.standardize(y) * norm2[0] + norm2[1], partial(jax.nn.gelu, approximate=False))
        return ((y + fed) ** 2).mean()

    start = trained([layer(given, name) for name in ("norm1/", "norm2/", "qkv/", "out/", "feed/0.", "feed/2.")])
    return repeated(lambda state, x: descend(state, partial(loss_of, x["x"])), start, given)


def reward(given: Arrays) -> Step:
    def terms(a: Any, b: Any, c: Any) -> Any:
        return (jnp.exp(-4 * (a - b) ** 2) - 0.01 * abs(c * a) - 0.1 * jnp.maximum(abs(b) - 0.9, 0)).sum(-1)

    return repeated(lambda state, x: (state, terms(**x)), (), given)


MAKERS: dict[str, Callable[[Arrays], Step]] = {
    **{make.__name__: make for make in (sac, act_and_value, lstm, transformer, reward)},
    "ppo_tanh": partial(ppo, jnp.tanh),
    "ppo_elu": partial(ppo, jax.nn.elu),
}
