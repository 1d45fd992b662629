"""Several recipes' features from one pass over the frames."""

import numpy as np
import pytest
from helpers.videos import PixelEncoder, numbered_frame
from hypothesis import given, settings
from hypothesis import strategies as st

from lasvad.data import InputError
from lasvad.extract.sequential import encode_frames
from lasvad.extract.shared_decode import encode_frames_together
from lasvad.extract.video.memory import FramesInMemory


class WatchedFrames:
    """A frame source that gives one frame at a time, and notes what is asked of it."""

    decoder, damage, sixteen_bit = "memory", None, None

    def __init__(self, count, breaks_at=None):
        self._frames = FramesInMemory(np.stack([numbered_frame(n, 16, 12) for n in range(count)]), fps=25)
        self.edge_seconds, self._breaks_at = self._frames.edge_seconds, breaks_at
        self.passes = self.given = 0

    def decode(self, frame_numbers):
        self.passes += 1
        for number in frame_numbers:
            if number == self._breaks_at:
                raise InputError("broken off")
            self.given += 1
            yield from self._frames.decode(np.array([number]))


recipes = st.one_of(
    st.fixed_dictionaries({"stride_frames": st.integers(1, 20), "crops": st.sampled_from([1, 3])}),
    st.fixed_dictionaries({"stride_frames": st.none(), "segments": st.integers(1, 9)}),
)


@settings(max_examples=15)
@given(st.integers(1, 60), st.lists(recipes, min_size=2, max_size=3))
def test_one_pass_gives_each_recipes_own_features(count, settings):
    encoders = [PixelEncoder(8, **own) for own in settings]
    source = WatchedFrames(count)
    together = encode_frames_together(source, encoders, "v")
    assert source.passes == 1
    for found, encoder in zip(together, encoders, strict=True):
        alone = encode_frames(source, encoder, "v")
        assert np.array_equal(found.features, alone.features)
        assert np.array_equal(found.timeline.frames, alone.timeline.frames)


def test_decoding_stays_a_few_frames_ahead_of_every_encoder():
    source, leads = WatchedFrames(300), []

    class Noting(PixelEncoder):
        def encode(self, crops):
            leads.append(source.given - sum(self.batches))
            return super().encode(crops)

    encode_frames_together(source, [PixelEncoder(8, stride_frames=150), Noting(8, stride_frames=1)], "v")
    assert source.given == 300 and max(leads) < 16


def test_a_failing_encoder_or_decoder_stops_the_rest():
    class Failing(PixelEncoder):
        def encode(self, crops):
            raise InputError("no memory")

    source, sound = WatchedFrames(300), PixelEncoder(8, stride_frames=1)
    with pytest.raises(InputError, match="no memory"):
        encode_frames_together(source, [sound, Failing(8, stride_frames=1)], "v")
    assert source.given < 30
    with pytest.raises(InputError, match="broken off"):
        encode_frames_together(WatchedFrames(40, breaks_at=20), [sound, PixelEncoder(8)], "v")
