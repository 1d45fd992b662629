"""What a decoder process and its parent tell each other, besides frames."""

from dataclasses import dataclass
from pathlib import Path

from ..spans import Span

READY_LINE = b"lasvad decoder ready\n"
"""A decoder writes it once its imports have succeeded. Whatever comes before it, a library printed."""


@dataclass(frozen=True)
class IndexRequest:
    """Asks a decoder for a video's frame index."""

    path: Path
    fps: float | None
    stretch: bool


@dataclass(frozen=True)
class TagsRequest:
    """Asks a decoder for the tags of a file and of its video stream."""

    path: Path


@dataclass(frozen=True)
class ReadRequest:
    """Asks a decoder for the frames of a span."""

    span: Span
    decoder: str


Request = IndexRequest | TagsRequest | ReadRequest


class UnexpectedError(Exception):
    """Stands for an exception that no file should provoke. Its message is that exception's traceback."""
