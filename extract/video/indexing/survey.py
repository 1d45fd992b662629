"""One pass over a video's packets, without decoding them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import av
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

# Both codecs escape every third zero byte, so a run of them is a hole in the file.
_HOLE = bytes(32)


@dataclass(frozen=True)
class UnitSyntax:
    """How MP4 and Matroska hold the NAL units of H.264 or HEVC: each a length, then that many bytes."""

    hevc: bool
    length_bytes: int
    one_layer: bool
    """In a layered HEVC stream, a picture marked as unreferenced may still serve a higher layer."""

    @classmethod
    def of(cls, codec: VideoCodecContext) -> "UnitSyntax | None":
        """Read the syntax from a stream's avcC or hvcC record, if it has one."""
        record = codec.extradata or b""
        hevc = codec.name == "hevc"
        flags_at = 21 if hevc else 4
        if codec.name not in ("h264", "hevc") or record[:1] != b"\x01" or len(record) <= flags_at:
            return None
        flags = record[flags_at]
        layer_count = (flags >> 3) & 7 if hevc else 1
        return cls(hevc, length_bytes=(flags & 3) + 1, one_layer=layer_count == 1)

    def headers(self, packet: bytes) -> list[int] | None:
        """Return each unit's first byte, or None if the packet is malformed."""
        content = packet.rstrip(b"\0")  # some cameras pad
        found, position = [], 0
        while position + self.length_bytes < len(content):
            start = position + self.length_bytes
            found.append(content[start])
            position = start + int.from_bytes(content[position:start])
        return found if found and position <= len(packet) and _HOLE not in content else None

    def is_idr(self, headers: list[int]) -> bool:
        """Return whether a packet starts a closed group. Other keyframes may refer to the one before."""
        return bool(self._kinds(headers) & ({19, 20} if self.hevc else {5}))

    def has_sequence_parameters(self, headers: list[int]) -> bool:
        """Say whether a packet with these `headers` holds a sequence parameter set."""
        return (33 if self.hevc else 7) in self._kinds(headers)

    def _kinds(self, headers: list[int]) -> set[int]:
        if self.hevc:
            return {(header >> 1) & 63 for header in headers}
        return {header & 31 for header in headers}


@dataclass
class Survey:
    """What a stream's packets show, in coding order."""

    pts: list[int | None] = field(default_factory=list)
    hidden: list[int] = field(default_factory=list)
    """Packets that an edit list keeps from being shown."""
    restarts: list[int] = field(default_factory=list)
    """Packets at which a fresh decoder gives the same frames as one that has seen everything before."""
    starts_on_keyframe: bool = False
    has_open_groups: bool = False
    setup_repeats: bool = False
    """A later packet brings its own sequence parameters, so size and colours may change there."""
    setup_is_swapped: bool = False
    """The container itself hands the decoder new parameters, which a seek would miss."""
    malformed_count: int = 0
    interrupted: bool = False
    """The demuxer missed some of the data."""


def survey_packets(
    container: InputContainer, stream: VideoStream, syntax: UnitSyntax | None, pulse: Callable[[], None]
) -> Survey:
    """Read every packet of a stream. With a `syntax`, also check its units."""
    survey = Survey()
    setup_was_replaced = False
    try:
        for packet in container.demux(stream):
            pulse()
            if not packet.size:
                continue
            number = len(survey.pts)
            survey.pts.append(packet.pts)
            if packet.is_discard:
                survey.hidden.append(number)
            survey.interrupted |= packet.is_corrupt
            if packet.is_keyframe:
                survey.starts_on_keyframe |= number == 0
                survey.setup_is_swapped |= packet.has_sidedata("new_extradata")
            if syntax is None:
                continue
            if (headers := syntax.headers(bytes(packet))) is None:
                survey.malformed_count += 1
            elif packet.is_keyframe:
                brings_setup = syntax.has_sequence_parameters(headers)
                stands_alone = syntax.is_idr(headers) and (brings_setup or not setup_was_replaced)
                if stands_alone and number and not packet.is_discard:
                    survey.restarts.append(number)
                survey.has_open_groups |= not syntax.is_idr(headers)
                setup_was_replaced |= brings_setup
                survey.setup_repeats |= brings_setup and number > 0
    except av.InvalidDataError:
        survey.interrupted = True
    return survey
