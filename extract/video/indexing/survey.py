"""One pass over a video's packets, without decoding them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from .nal_units import UnitSyntax


@dataclass
class Survey:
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
