"""The units of an H.264 or HEVC packet as MP4 and Matroska hold them: each a length, then that many bytes."""

from dataclasses import dataclass

from av.video.codeccontext import VideoCodecContext

# Both codecs escape every third zero byte, so a run of them is a hole in the file.
_HOLE = bytes(32)


@dataclass(frozen=True)
class UnitSyntax:
    hevc: bool
    length_bytes: int
    one_layer: bool
    """In a layered HEVC stream, a picture marked as unreferenced may still serve a higher layer."""

    @classmethod
    def of(cls, codec: VideoCodecContext) -> "UnitSyntax | None":
        setup, hevc = codec.extradata or b"", codec.name == "hevc"
        flags_at = 21 if hevc else 4
        if codec.name not in ("h264", "hevc") or setup[:1] != b"\x01" or len(setup) <= flags_at:
            return None
        return cls(hevc, (setup[flags_at] & 3) + 1, not hevc or setup[flags_at] >> 3 & 7 == 1)

    def headers(self, packet: bytes) -> list[int] | None:
        """Each unit's first byte, or None if the packet is malformed."""
        content = packet.rstrip(b"\0")  # some cameras pad
        found, position = [], 0
        while position + self.length_bytes < len(content):
            start = position + self.length_bytes
            found.append(content[start])
            position = start + int.from_bytes(content[position:start])
        return found if found and position <= len(packet) and _HOLE not in content else None

    def is_idr(self, headers: list[int]) -> bool:
        """Other keyframes open a group that may still refer to the one before."""
        return bool(self._kinds(headers) & ({19, 20} if self.hevc else {5}))

    def has_sequence_parameters(self, headers: list[int]) -> bool:
        return (33 if self.hevc else 7) in self._kinds(headers)

    def _kinds(self, headers: list[int]) -> set[int]:
        return {header >> 1 & 63 if self.hevc else header & 31 for header in headers}
