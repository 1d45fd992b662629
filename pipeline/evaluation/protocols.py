"""The conventions under which published figures were computed. docs/evaluate.md compares them."""

from dataclasses import dataclass
from typing import Literal

from ...data.errors import InputError

SNIPPET_FRAMES = 16


@dataclass(frozen=True)
class Protocol:
    """How frames are counted and figures are computed."""

    name: str
    tail: Literal["keep", "drop", "pad"] = "keep"
    """What becomes of the frames after the last whole 16."""
    inclusive_ends: bool = False
    trapezoid_ap: bool = False
    vadclip_map: bool = False

    def length_frames(self, frame_count: int) -> int:
        """Return how many frames of a video count."""
        whole = frame_count // SNIPPET_FRAMES * SNIPPET_FRAMES
        if self.tail == "keep" or whole == frame_count:
            return frame_count
        if self.tail == "pad":
            return whole + SNIPPET_FRAMES
        return whole or frame_count  # a video shorter than one snippet is kept


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("lasvad"),
        Protocol("vadclip", tail="drop", vadclip_map=True),
        Protocol("rtfm", tail="pad", inclusive_ends=True, trapezoid_ap=True),
    )
}


def load_protocol(name: str) -> Protocol:
    """Look up a protocol by its name, in any case."""
    if name.lower() not in PROTOCOLS:
        raise InputError(f"unknown protocol '{name}'; use {', '.join(PROTOCOLS)}")
    return PROTOCOLS[name.lower()]
