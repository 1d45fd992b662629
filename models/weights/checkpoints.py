"""Finding, identifying and reading weight files. Nothing here runs code from a file."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor, nn

from . import containers


class WeightsError(ValueError):
    """Weights cannot be had or do not fit. The message names the file and the remedy."""


def first_line(error: Exception) -> str:
    """Put another library's exception in a few words, for a one-line message."""
    reason = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {reason}"


@dataclass(frozen=True)
class HubFile:
    """A file in a repository of the Hugging Face hub."""

    repository: str
    name: str
    fallback: str | None = field(default=None, compare=False)  # for a repository that may lack `name`

    @property
    def url(self) -> str:
        import huggingface_hub

        return huggingface_hub.hf_hub_url(self.repository, self.name)

    def cached(self) -> Path | None:
        """Return the file if it has been downloaded."""
        import huggingface_hub

        for name in filter(None, (self.name, self.fallback)):
            if isinstance(path := huggingface_hub.try_to_load_from_cache(self.repository, name), str):
                return Path(path)
        return None

    def fetch(self) -> Path:
        """Return the file in the Hugging Face cache, downloading it first if it is not there."""
        import huggingface_hub

        if cached := self.cached():
            return cached
        try:
            return Path(huggingface_hub.hf_hub_download(self.repository, self.name))
        except Exception as error:  # the client's HTTP library, and so its exceptions, vary by version
            if self.fallback and type(error).__name__ in ("EntryNotFoundError", "RemoteEntryNotFoundError"):
                return HubFile(self.repository, self.fallback).fetch()
            raise WeightsError(
                f"cannot download {self.url} "
                f"({type(error).__name__}); fetch it on another machine and pass it with --weights"
            ) from error


def file_sha256(path: Path) -> str:
    """Hash a file of weights. The result is their identity in a recipe."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise _unreadable(path, error) from error


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Read a network's tensors as its maker published them, in any container that `containers` knows."""
    try:
        with path.open("rb") as file:
            head = file.read(containers.HEAD_BYTES)
    except OSError as error:
        raise _unreadable(path, error) from error
    try:
        content = containers.READERS[containers.identify(path, head)](path)
    except (WeightsError, MemoryError):
        raise
    except Exception as error:  # unpickling arbitrary bytes can raise nearly anything
        raise WeightsError(
            f"{path}: not a whole file of plain tensors; fetch it again, as safetensors if there is a choice"
        ) from error
    return _state_dict(content, path)


def _unreadable(path: Path, error: OSError) -> WeightsError:
    return WeightsError(f"{path}: {error.strerror}; --weights needs a checkpoint file")


def _state_dict(content: object, path: Path) -> dict[str, Tensor]:
    if isinstance(content, dict):
        content = next((content[key] for key in ("state_dict", "model_state") if key in content), content)
    if not isinstance(content, dict) or not all(
        isinstance(name, str) and isinstance(value, Tensor) for name, value in content.items()
    ):
        raise WeightsError(f"{path}: holds no state dict; save the model's `state_dict()`")
    return {name.removeprefix("module."): tensor for name, tensor in content.items()}


def check_fit(expected: dict[str, Tensor], tensors: dict[str, Tensor], path: Path, network_name: str) -> None:
    """Refuse `tensors` unless they have exactly the names and shapes of `expected`."""
    problems = [f"no tensor {name}" for name in expected if name not in tensors]
    for name, tensor in tensors.items():
        if name not in expected:
            problems.append(f"an unknown tensor {name}")
        elif tensor.shape != expected[name].shape:
            problems.append(f"{name} shaped {tuple(tensor.shape)}, not {tuple(expected[name].shape)}")
    if problems:
        raise WeightsError(
            f"{path}: does not fit {network_name} "
            f"(it has {problems[0]}; {len(problems)} differences in all); give weights of that network"
        )


def load_strictly(network: nn.Module, tensors: dict[str, Tensor], path: Path, network_name: str) -> None:
    """Give `network`, which may be on the meta device, exactly these tensors."""
    expected = network.state_dict()
    check_fit(expected, tensors, path, network_name)
    network.load_state_dict({name: t.to(expected[name].dtype) for name, t in tensors.items()}, assign=True)
