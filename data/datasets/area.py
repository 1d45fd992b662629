"""The part of a video's picture that is watched. The command line imports this, so it stays light."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ..errors import InputError

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright frame that a player shows."""

WHOLE_BOX: Box = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Area:
    """A `region` of the frame, less the boxes to `ignore`. All are in the whole frame's coordinates."""

    region: Box = WHOLE_BOX
    ignore: tuple[Box, ...] = ()

    def __post_init__(self) -> None:
        # The order of the boxes changes no pixel, so it must not make another area.
        object.__setattr__(self, "ignore", tuple(sorted(set(self.ignore))))

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Read what `to_json` gave."""
        return cls(tuple(record["region"]), tuple(map(tuple, record["ignore"])))

    def to_json(self) -> dict[str, Any]:
        """Return the area as stores and results record it."""
        return {"region": list(self.region), "ignore": [list(box) for box in self.ignore]}

    def __str__(self) -> str:
        """Write the area as the options that ask for it."""
        options = [f"--ignore {box_text(box)}" for box in self.ignore]
        if self.region != WHOLE_BOX:
            options.insert(0, f"--region {box_text(self.region)}")
        return " ".join(options) or "the whole frame"

    def require_visible(self) -> None:
        """Refuse an area whose ignored boxes together hide all of its region."""
        left, top, right, bottom = self.region
        # If any point shows, so does one where the region starts or a box ends, both across and down.
        lefts = [left, *(box[2] for box in self.ignore if left < box[2] < right)]
        tops = [top, *(box[3] for box in self.ignore if top < box[3] < bottom)]
        if all(self._hides(x, y) for x in lefts for y in tops):
            raise InputError(f"{self} leaves nothing to watch; ignore less, or widen the region")

    def _hides(self, x: float, y: float) -> bool:
        return any(left <= x < right and top <= y < bottom for left, top, right, bottom in self.ignore)


WHOLE_FRAME = Area()


def box_text(box: Iterable[float]) -> str:
    """Write a box as it is typed."""
    return ",".join(f"{edge:g}" for edge in box)


def count_areas(areas: Iterable[Area]) -> dict[str, int]:
    """Count the videos that have each area, as `inspect` shows them. Nothing, if all have the whole frame."""
    counts = Counter(areas)
    if counts.keys() == {WHOLE_FRAME}:
        return {}
    return {str(area): count for area, count in counts.most_common()}
