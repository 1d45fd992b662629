"""The one exception that users are expected to meet."""

import difflib
from collections.abc import Iterable
from os import PathLike
from pathlib import Path


class InputError(ValueError):
    """Bad input. The message is one line that names the file, the value and the remedy."""


def require_dataset(path: str | PathLike[str]) -> None:
    """Refuse a dataset that does not exist. It is here so that the command line can ask at once."""
    if not Path(path).exists():
        raise InputError(
            f"{path}: no such file or folder; give a video, a folder of videos or a CSV manifest"
        )


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` is probably a misspelling of."""
    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.75)
    return matches[0] if matches else None


def some_of(names: Iterable[str], shown: int = 3) -> str:
    """Join names as `a, b, c and 7 more`, which keeps a message on one line."""
    listed = list(names)
    rest = f" and {len(listed) - shown} more" if len(listed) > shown else ""
    return ", ".join(listed[:shown]) + rest
