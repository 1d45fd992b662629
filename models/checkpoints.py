"""Finding, identifying and reading weight files. Nothing here runs code from a file."""

import hashlib
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn


class WeightsError(ValueError):
    """Weights cannot be had or do not fit. The message names the file and the remedy."""


@dataclass(frozen=True)
class HubFile:
    repository: str
    name: str

    def fetch(self) -> Path:
        """The file in the Hugging Face cache, downloaded with a progress bar if it is not there yet."""
        import huggingface_hub

        if isinstance(cached := huggingface_hub.try_to_load_from_cache(self.repository, self.name), str):
            return Path(cached)
        try:
            return Path(huggingface_hub.hf_hub_download(self.repository, self.name))
        except Exception as error:  # the client's HTTP library, and so its exceptions, vary by version
            raise WeightsError(
                f"cannot download {huggingface_hub.hf_hub_url(self.repository, self.name)} "
                f"({type(error).__name__}); fetch it on another machine and pass it with --weights"
            ) from error


def file_sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise WeightsError(f"{path}: {error.strerror}; --weights needs a checkpoint file") from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    """A safetensors file, or a state dict saved by torch."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # a length, then the JSON header
        if is_safetensors:
            return safetensors.torch.load_file(path)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    raise WeightsError(f"{path}: is TorchScript, which holds code; use the safetensors file")
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (
        safetensors.SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
    ) as error:
        raise WeightsError(
            f"{path}: not a whole file of plain tensors; fetch it again, as safetensors if there is a choice"
        ) from error
    tensors = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(tensors, dict) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise WeightsError(f"{path}: holds no state dict; save the model's `state_dict()`")
    return {name.removeprefix("module."): tensor for name, tensor in tensors.items()}


def load_strictly(network: nn.Module, tensors: dict[str, Tensor], path: Path, network_name: str) -> None:
    """Give `network`, which may be on the meta device, exactly these tensors."""
    expected = network.state_dict()
    problems = [f"no tensor {name}" for name in expected if name not in tensors]
    for name, tensor in tensors.items():
        if name not in expected:
            problems.append(f"an unknown tensor {name}")
        elif tensor.shape != expected[name].shape:
            problems.append(f"{name} shaped {tuple(tensor.shape)}, not {tuple(expected[name].shape)}")
    if problems:
        raise WeightsError(
            f"{path}: does not fit {network_name} (it has {problems[0]}; {len(problems)} differences in all); "
            "give weights of that network"
        )
    network.load_state_dict({name: t.to(expected[name].dtype) for name, t in tensors.items()}, assign=True)
