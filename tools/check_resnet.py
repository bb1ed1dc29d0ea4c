"""Holds a ResNet-18 in sheaf, with the public weights timm/resnet18.a1_in1k, to PyTorch's outputs.

`./dev test --full` runs it. Its arguments are the resnet program, a device and the images' size.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch.nn import functional


def resnet18(weights: dict[str, Any], images: Any) -> Any:
    def normed(x: Any, conv: str, norm: str, stride: int) -> Any:
        kernel = weights[f"{conv}.weight"]
        parts = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.size(-1) // 2), *parts)

    x = functional.max_pool2d(normed(images, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{i}" for layer in range(1, 5) for i in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = normed(normed(x, f"{block}.conv1", f"{block}.bn1", stride).relu(), f"{block}.conv2", f"{block}.bn2", 1)
        x = (y + (normed(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride > 1 else x)).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def main(program: str, device: str, size: int) -> None:
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    torch.manual_seed(0)
    # Smooth images, since noise would leave most features idle.
    images = functional.interpolate(2 * torch.randn(2, 3, 8, 8), size, mode="bicubic")
    with tempfile.TemporaryDirectory() as name:
        given, results = Path(name) / "images.safetensors", Path(name) / "results.safetensors"
        save_file({"images": images}, given)
        subprocess.run([program, weights, given, results, device], check=True)
        ours, theirs = load_file(results)["logits"], resnet18(load_file(weights), images)
        print(f"ResNet-18 on {device}: the logits differ by at most {(ours - theirs).abs().max():.1e}")
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-4)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
