"""Records whole networks, optimizers and schedules from PyTorch, for tests/nn/networks_test.cc and optimizers_test.cc.

Run it with `./dev record`. Its argument is the fixtures folder.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, distributions, nn
from torch.optim import lr_scheduler as lr

Record = dict[str, Tensor]


def under(prefix: str, tensors: Record) -> Record:
    return {f"{prefix}/{key}": tensor.detach().clone().contiguous() for key, tensor in tensors.items()}


def gradients(module: nn.Module) -> Record:
    return {name: p.grad for name, p in module.named_parameters() if p.grad is not None}


def autoencoder() -> Record:
    """Three steps of RMSprop, and then a call after eval."""
    network = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, bias=False, padding_mode="reflect"), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Conv2d(4, 4, (2, 3), padding="same", groups=2), nn.GroupNorm(2, 4), nn.Mish()),
        *(nn.Flatten(), nn.Linear(48, 12), nn.RMSNorm(12), nn.Unflatten(1, (3, 2, 2))),
        *(nn.ConvTranspose2d(3, 2, 3, stride=2), nn.ReplicationPad2d((1, 2, 0, 1)), nn.Softsign()),
    )
    x = torch.randn(5, 2, 6, 8)
    recorded = {"x": x} | under("start", network.state_dict())
    optimizer = torch.optim.RMSprop(network.parameters(), 0.01, 0.9, 1e-3, 0.01, 0.5, True)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.mse_loss(network(x), x).backward()
        optimizer.step()
    return recorded | under("end", network.state_dict()) | {"y": network.eval()(x)}


def discriminator() -> Record:
    """A loss with a gradient penalty."""
    network = nn.Sequential(
        *(nn.Conv1d(2, 3, 3), nn.LeakyReLU(0.2), nn.AvgPool1d(2), nn.Flatten(), nn.Linear(9, 6), nn.ReLU()),
        *(nn.Linear(6, 5), nn.LayerNorm(5), nn.ELU(), nn.Linear(5, 1)),
    )
    x = torch.randn(4, 2, 8, requires_grad=True)
    score = network(x)
    (slope,) = torch.autograd.grad(score.sum(), x, create_graph=True)
    ((score - 1).square().mean() + 10 * (slope.flatten(1).norm(dim=1) - 1).square().mean()).backward()
    return {"x": x} | under("start", network.state_dict()) | under("grad", gradients(network))


def trust_region() -> Record:
    """The Fisher matrix of a Gaussian policy, times its own weights."""
    network = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 4))
    x, parameters = torch.randn(6, 3), list(network.parameters())
    loc, raw = network(x).chunk(2, -1)
    new, old = distributions.Normal(loc, raw.exp()), distributions.Normal(loc.detach(), raw.detach().exp())
    slopes = torch.autograd.grad(distributions.kl_divergence(old, new).mean(), parameters, create_graph=True)
    along: Any = sum((slope * p.detach()).sum() for slope, p in zip(slopes, parameters, strict=True))
    along.backward()
    return {"x": x} | under("start", network.state_dict()) | under("grad", gradients(network))


def attention() -> Record:
    """With keys and values of their own sizes, and bool masks."""
    layer = nn.MultiheadAttention(6, 3, kdim=4, vdim=5)
    query, key, value = torch.randn(3, 2, 6), torch.randn(4, 2, 4), torch.randn(4, 2, 5)
    padding, mask = torch.tensor([[0, 0, 1, 1], [0, 0, 0, 0]]).bool(), torch.rand(6, 3, 4) * torch.arange(4) > 1
    y, weights = layer(query, key, value, padding, True, mask, False)
    given = {"query": query, "key": key, "value": value, "padding": padding, "mask": mask}
    return given | under("start", layer.state_dict()) | {"y": y, "weights": weights}


def mixed_precision() -> Record:
    network = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)).float()
    x = torch.randn(5, 2, 4, 4).float()
    with torch.autocast("cpu", torch.bfloat16):
        y = network(x)
        loss = nn.functional.mse_loss(y, torch.ones(5, 3).float())
    loss.backward()
    return {"x": x, "y": y} | under("start", network.state_dict()) | under("grad", gradients(network))


SCHEDULES: dict[str, Callable[[torch.optim.Optimizer], list[Any]]] = {
    "lambda": lambda o: [lr.LambdaLR(o, lambda step: 1 / (1 + step))],
    "step": lambda o: [lr.StepLR(o, 3, 0.5)],
    "multi": lambda o: [lr.MultiStepLR(o, [2, 7, 7])],
    "constant": lambda o: [lr.ConstantLR(o)],
    "linear": lambda o: [lr.LinearLR(o, 1, 0, 10)],
    "polynomial": lambda o: [lr.PolynomialLR(o, 9, 2)],
    "cosine": lambda o: [lr.CosineAnnealingLR(o, 8, 0.01)],
    "restarts": lambda o: [lr.CosineAnnealingWarmRestarts(o, 2, 2, 0.01)],
    "sequence": lambda o: [lr.SequentialLR(o, [lr.LinearLR(o, 0.1, 1, 4), lr.CosineAnnealingLR(o, 8)], [4])],
    "chain": lambda o: [lr.LinearLR(o), lr.ExponentialLR(o, 0.9)],
    "plateau": lambda o: [lr.ReduceLROnPlateau(o, "max", 0.5, 1, cooldown=1, min_lr=0.1)],
}


def schedules() -> Record:
    """The rates of two groups, before each of twelve steps."""
    recorded = {}
    for name, make in SCHEDULES.items():
        optimizer = torch.optim.SGD([{"params": [torch.ones(1)], "lr": rate} for rate in (1, 0.25)])
        schedulers, rates = make(optimizer), []
        for step in range(12):
            rates.append([group["lr"] for group in optimizer.param_groups])
            optimizer.step()
            for scheduler in schedulers:
                scheduler.step(*[min(step, 2)] * (name == "plateau"))
        recorded[name] = torch.tensor(rates)
    return recorded


def main(fixtures: Path) -> None:
    torch.set_default_dtype(torch.float64)
    recorded: Record = {}
    for part in (autoencoder, discriminator, trust_region, attention, mixed_precision, schedules):
        torch.manual_seed(0)
        recorded |= under(part.__name__, part())
    save_file(recorded, fixtures / "networks.safetensors", {"torch": str(torch.__version__)})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
