"""ONNX Runtime on one thread, with the file that sheaf's benchmark has left."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime


def make_step(_workload: str, inputs: dict[str, Any]) -> Callable[[], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(Path(tempfile.gettempdir()) / "sheaf_bench.onnx", options)
    # With both ends bound beforehand, little of a call is Python's.
    action = np.empty(session.get_outputs()[0].shape, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("obs", inputs["obs"])
    binding.bind_output("action", "cpu", 0, np.float32, action.shape, action.ctypes.data)

    def step() -> Any:
        session.run_with_iobinding(binding)
        return action

    return step
