"""Readers for the kinds of file that weights are published in.

A pickle names the functions that rebuild it. Where PyTorch has no safe reader, those names are looked up in
a short table of stand-ins that can only make arrays, so nothing that a file names is imported or called.
"""

import pickle
import struct
import tarfile
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

HEAD_BYTES = 512

_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # opens what torch.save wrote before 1.6
_TORCH_DTYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}
_NUMPY_DTYPES = ("f2", "f4", "f8", "i4", "i8")


def identify(path: Path, head: bytes) -> str:
    """Return the key in `READERS` for a file that starts with `head`."""
    if head[8:9] == b"{":  # a length, then the JSON header
        return "safetensors"
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            return "torchscript" if any(n.endswith("/constants.pkl") for n in archive.namelist()) else "torch"
    if head[257:262] == b"ustar":
        return "torch-tar"
    return "torch-legacy" if _TORCH_MAGIC in head[:32] else "caffe2"


def _unpickle(
    file: IO[bytes], stand_in: Callable[[str], Any], by_id: Callable[[Any], Any] | None = None
) -> Any:
    """Unpickle without importing. `stand_in` maps a dotted name to its substitute, or raises KeyError."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return OrderedDict if name == "OrderedDict" else stand_in(f"{module}.{name}")

        def persistent_load(self, saved_id: Any) -> Any:
            return super().persistent_load(saved_id) if by_id is None else by_id(saved_id)

    return Unpickler(file, encoding="latin-1").load()  # Python 2 wrote bytes as strings


class _Record:
    """Keeps what an object would have been built from."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Record):
    def tensor(self) -> Tensor:
        if self.state is None:  # protocol 5
            content, dtype, shape, order = self.arguments
        else:
            _, shape, dtype, is_fortran, content = self.state
            order = "F" if is_fortran else "C"
        if (code := dtype.arguments[0]) not in _NUMPY_DTYPES:
            raise pickle.UnpicklingError(f"an array of {code}")
        stored = np.dtype(code).newbyteorder(dtype.state[1])
        values = np.frombuffer(content.encode("latin-1") if isinstance(content, str) else content, stored)
        return torch.from_numpy(values.reshape(shape, order=order).astype(code, order="C"))


def _read_caffe2(path: Path) -> Any:
    """Read the arrays under `blobs`. Plain numbers there, such as the iteration count, are left out."""
    stand_ins: dict[str, Any] = {
        "numpy.ndarray": _Record,
        "numpy.dtype": _Record,
        "numpy.core.multiarray.scalar": _Record,
        "numpy.core.multiarray._reconstruct": _Array,
        "numpy.core.numeric._frombuffer": _Array,
        "_codecs.encode": lambda text, _: text,  # how Python 3 writes bytes in the old protocols
    }
    with path.open("rb") as file:
        content = _unpickle(file, lambda name: stand_ins[name.replace("numpy._core", "numpy.core")])
    blobs = content.get("blobs", content)
    return {name: blob.tensor() for name, blob in blobs.items() if isinstance(blob, _Array)}


def _storage_dtype(name: str) -> torch.dtype:
    return _TORCH_DTYPES[name.removeprefix("torch.").removeprefix("cuda.").removesuffix("Storage")]


def _storage(content: bytes, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=dtype) if content else torch.empty(0, dtype=dtype)


def _view(storage: Tensor, offset: int, shape: Sequence[int], strides: Sequence[int], *_: Any) -> Tensor:
    return storage.as_strided(shape, strides, storage.storage_offset() + offset)  # which checks the bounds


def _read_torchscript(path: Path) -> Any:
    """Read the tensors among the modules' attributes. The archive's code is never opened."""

    def stand_in(name: str) -> Any:
        if name.startswith(("__torch__.", "torch.jit._pickle.")) or name == "torch.device":
            return _Record
        return _view if name == "torch._utils._rebuild_tensor_v2" else _storage_dtype(name)

    def walk(module: _Record, prefix: str) -> Iterator[tuple[str, Tensor]]:
        for name, value in module.state.items():
            if isinstance(value, Tensor):
                yield prefix + name, value
            elif isinstance(value, _Record) and isinstance(value.state, dict):
                yield from walk(value, f"{prefix}{name}.")

    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]

        @cache
        def storage(saved_id: tuple[Any, ...]) -> Tensor:
            _, dtype, key, *_ = saved_id
            return _storage(archive.read(f"{root}/data/{key}"), dtype)

        with archive.open(f"{root}/data.pkl") as file:
            return dict(walk(_unpickle(file, stand_in, storage), ""))


def _read_torch_tar(path: Path) -> Any:
    """Read what torch.save wrote at first, which old ports may use. torch.load reads it only unsafely."""

    def load(file: IO[bytes]) -> Any:
        return _unpickle(file, lambda name: _Record if name.endswith("Tensor") else _storage_dtype(name))

    def integers(file: IO[bytes], count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", file.read(8 * count))

    storages, tensors = {}, {}
    with tarfile.open(path, "r:") as archive:
        members: dict[str, Any] = {member.name: archive.extractfile(member) for member in archive}
        file = members["storages"]
        for _ in range(load(file)):
            key, _, dtype = load(file)
            storages[key] = _storage(file.read(integers(file, 1)[0] * dtype.itemsize), dtype)
        for key, whole, start, length in load(file):
            storages[key] = storages[whole][start : start + length].clone()
        file = members["tensors"]
        for _ in range(load(file)):
            key, storage_key, _ = load(file)
            (rank,) = struct.unpack("<i4x", file.read(8))
            shape, strides, (offset,) = integers(file, rank), integers(file, rank), integers(file, 1)
            tensors[key] = _view(storages[storage_key], offset, shape, strides)
        return _unpickle(members["pickle"], _storage_dtype, lambda key: tensors[int(key)])


def _read_torch_legacy(path: Path) -> Any:
    """Read what torch.save wrote before 1.6, such as most C3D files. torch 2.16 does so only unsafely."""
    stand_ins: dict[str, Any] = {
        "torch._utils._rebuild_tensor": _view,
        "torch._utils._rebuild_tensor_v2": _view,
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        "torch.Size": tuple,
        # These occur in the training state that is saved beside the weights.
        "torch.device": _Record,
        "collections.Counter": _Record,
        "__builtin__.set": _Record,
        "_codecs.encode": _Record,
    }
    unfilled: dict[str, Tensor] = {}  # the storages, whose values follow the pickle

    def storage(saved_id: tuple[Any, ...]) -> Tensor:
        _, dtype, key, _device, length, part = saved_id
        if key not in unfilled:
            unfilled[key] = torch.empty(length, dtype=dtype, device="cpu")
        _, start, length = part or (key, 0, length)
        return unfilled[key].narrow(0, start, length)

    def load(file: IO[bytes]) -> Any:
        return _unpickle(file, lambda name: stand_ins.get(name) or _storage_dtype(name), storage)

    with path.open("rb") as file:
        _magic, _version, _system, content, keys = (load(file) for _ in range(5))
        for key in keys:
            values = unfilled.pop(key)
            (length,) = struct.unpack("<q", file.read(8))
            if length != len(values) or file.readinto(values.view(torch.uint8).numpy().data) != values.nbytes:
                raise pickle.UnpicklingError(f"storage {key} is not whole")
    if unfilled:
        raise pickle.UnpicklingError("some storages are missing")
    return content


def _read_torch(path: Path) -> Any:
    with path.open("rb") as file:  # given a path, torch.load would choose a reader by its suffix
        return torch.load(file, map_location="cpu", weights_only=True)


READERS: dict[str, Callable[[Path], Any]] = {
    "safetensors": safetensors.torch.load_file,
    "torch": _read_torch,
    "torch-legacy": _read_torch_legacy,
    "torch-tar": _read_torch_tar,
    "torchscript": _read_torchscript,
    "caffe2": _read_caffe2,
}
