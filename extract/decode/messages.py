"""What a decoder process and its parent tell each other, besides pictures."""

from dataclasses import dataclass
from pathlib import Path

from .spans import Span


@dataclass(frozen=True)
class IndexRequest:
    path: Path
    fps: float | None
    stretch: bool


@dataclass(frozen=True)
class ReadRequest:
    span: Span
    decoder: str
