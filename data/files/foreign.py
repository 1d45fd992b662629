"""Files that belong to the user or to another program: reading their arrays, and not writing over them."""

import tokenize
from pathlib import Path

import numpy as np

from ..errors import InputError
from .atomic import write_bytes


def map_array(path: Path) -> np.ndarray:
    """Map a `.npy` file of numbers. Only its header is read at first, and nothing is unpickled."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the file and its permissions") from error
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        if "Python objects" in str(error):
            raise InputError(
                f"{path}: holds pickled objects, which could run code; save it as an array of numbers"
            ) from error
        raise InputError(f"{path}: not a whole .npy file; download or save it again") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path}: holds {array.dtype} values; save it as an array of real numbers")
    return array


def write_new(path: Path, content: bytes, overwrite: bool) -> None:
    """Write a file. One that is already there with other content is replaced only with `overwrite`."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder, but a file goes here; choose another path")
    if overwrite or not path.exists():
        write_bytes(path, content)
    elif path.read_bytes() != content:
        raise InputError(f"{path}: exists with other content; choose another output or use --overwrite")
