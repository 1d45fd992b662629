"""The same network run by other libraries on a CPU. They come with the `benchmark` extra."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from lasvad.models.accel.precision import has_native_bfloat16

# Both report their use to their makers, unless this is set before they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Network = Callable[[Tensor], Tensor]
NAMES = ("openvino-bfloat16", "openvino-float32", "onnxruntime")


class _Forward(nn.Module):
    """A network's layers and `forward` alone. Tracing would read every property, even a tokenizer."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(network.children())
        self._run = network.forward

    def forward(self, inputs: Tensor) -> Tensor:
        return self._run(inputs)


def available() -> list[str]:
    """Name the peers that suit this CPU, the fastest first."""
    return [name for name in NAMES if has_native_bfloat16() or "bfloat16" not in name]


def load(name: str, network: nn.Module, batch: Tensor, stem: Path, threads: int) -> Network:
    """Compile `network` for batches like `batch`. Its converted form is kept in files that begin `stem`."""
    network = _Forward(network)
    torch.backends.mha.set_fastpath_enabled(False)  # that operator cannot be converted
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            if name == "onnxruntime":
                return _onnxruntime(network, batch, Path(f"{stem}.onnx"))
            precision = "bf16" if name == "openvino-bfloat16" else "f32"
            return _openvino(network, batch, Path(f"{stem}.xml"), threads, precision)
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def _openvino(network: nn.Module, batch: Tensor, path: Path, threads: int, precision: str) -> Network:
    import openvino

    if not path.exists():
        model = openvino.convert_model(network, example_input=batch, input=list(batch.shape))
        openvino.save_model(model, path, compress_to_fp16=False)
    # A stream for each thread is its setting for throughput, and is also how lasvad shares out the cores.
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": threads,
    }
    compiled = openvino.Core().compile_model(path, "CPU", settings | {"ENABLE_CPU_PINNING": False})
    idle = [compiled.create_infer_request() for _ in range(threads)]

    def run(inputs: Tensor) -> Tensor:
        request = idle.pop()
        request.start_async(inputs.contiguous().numpy(), share_inputs=True)
        request.wait()
        features = torch.tensor(request.get_output_tensor().data)
        idle.append(request)
        return features

    run(batch)  # if two threads make the first call together, they can deadlock
    return run


def _onnxruntime(network: nn.Module, batch: Tensor, path: Path) -> Network:
    import onnxruntime

    if not path.exists():
        torch.onnx.export(network, (batch,), path, input_names=["inputs"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the caller's threads each run a batch
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: torch.from_numpy(session.run(None, {"inputs": inputs.contiguous().numpy()})[0])
