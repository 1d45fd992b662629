"""The options that every command which may read video takes, as one value."""

from dataclasses import dataclass

from ..data.files.atomic import PathLike


@dataclass(frozen=True)
class Runtime:
    """Where the encoder's weights are, what computes and decodes, and whether progress is shown."""

    weights: PathLike | None = None
    """A checkpoint, a run or `random`, in place of the weights that the recipe names."""
    device: str = "auto"
    """It may name several."""
    decoder: str = "auto"
    progress: bool = True
