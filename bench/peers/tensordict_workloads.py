"""The workloads in Python's tensordict."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule

torch.set_num_threads(1)


def make_step(name: str, inputs: dict[str, Any]) -> Callable[[], Any]:
    tensors = {tuple(key.removeprefix("td/").split("/")): torch.tensor(value) for key, value in inputs.items()}
    rows = tensors.pop(("rows",), None)
    # In sheaf's order, which the file does not keep.
    td = TensorDict(dict(sorted(tensors.items())), batch_size=[len(tensors["a",])])
    a, b = td["a"], td["b"]
    parts = [part.clone() for part in td.split(8)] if name == "stack" else []
    module = TensorDictModule(lambda _, second: second, in_keys=["a", "b"], out_keys=["out"])
    steps: dict[str, Callable[[], Any]] = {
        "get": lambda: td["next", "c"],
        "set": lambda: td.set(("next", "c"), a),
        "slice": lambda: td[10:74],
        "sample": lambda: td[rows],
        "stack": lambda: torch.stack(parts),
        "keyed_call": lambda: module(td)["out"],
        "dispatch": lambda: module(a, b),
    }
    return steps[name]
