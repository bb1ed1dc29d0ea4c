"""The workloads in JAX, each compiled whole by `jit`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Arrays = dict[str, Any]

# Handing each call to another thread would only add to its time.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def extract(x: Any) -> tuple[Any, Any]:
    loc, raw = jnp.split(x, 2, axis=-1)
    return loc, jnp.maximum(jax.nn.softplus(raw + math.log(math.expm1(0.99))) + 0.01, 1e-4)


def loss_of(weights: Arrays, obs: Any, action: Any) -> Any:
    x = obs
    for layer in "024":
        x = (x if layer == "0" else jnp.tanh(x)) @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
    loc, scale = extract(x)
    return jnp.mean(0.5 * jnp.square((action - loc) / scale) + jnp.log(scale)) + 0.5 * math.log(2 * math.pi)


def adam_step(state: tuple[Arrays, Arrays, Arrays, Any], obs: Any, action: Any) -> tuple[Any, Any]:
    weights, means, squares, steps = state
    loss, grads = jax.value_and_grad(loss_of)(weights, obs, action)
    steps += 1
    means = {key: 0.9 * means[key] + 0.1 * grad for key, grad in grads.items()}
    squares = {key: 0.999 * squares[key] + 0.001 * grad * grad for key, grad in grads.items()}
    weights = {
        key: weight - 1e-3 / (1 - 0.9**steps) * means[key] / (jnp.sqrt(squares[key] / (1 - 0.999**steps)) + 1e-8)
        for key, weight in weights.items()
    }
    return (weights, means, squares, steps), loss


def make_step(name: str, inputs: Arrays) -> Callable[[], Any]:
    arrays = {key: jnp.array(value) for key, value in inputs.items()}
    if name == "extractor":
        compiled = jax.jit(extract)
        return lambda: jax.block_until_ready(compiled(arrays["x"]))

    obs, action = arrays.pop("obs"), arrays.pop("action")
    state = (arrays, jax.tree.map(jnp.zeros_like, arrays), jax.tree.map(jnp.zeros_like, arrays), jnp.zeros(()))
    update = jax.jit(adam_step, donate_argnums=0)

    def step() -> Any:
        nonlocal state
        state, loss = update(state, obs, action)
        return loss.block_until_ready()

    return step
