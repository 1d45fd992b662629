"""Decoding the clips of training steps, each while the step before it runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ..engine.decoding import DecodeStage
from ..engine.messages import Attempt, Crops, Decoded, Failure, Request
from ..recipe import Recipe
from ..threads import Channel, Stages
from ..transforms.preprocess import rebatched
from .spool import Spool

_STEPS_HELD = 2


class Clips:
    """The pixels of one step's videos."""

    def __init__(self, requests: Sequence[Request], device: torch.device) -> None:
        self.outcomes: dict[Request, Decoded | Failure | None] = dict.fromkeys(requests)
        self._spool = Spool(device)
        self._pieces: dict[Attempt, dict[int, Callable[[], Tensor]]] = defaultdict(dict)

    def add(self, item: Crops | Decoded | Failure) -> None:
        """Keep some of a video's clips, or how its decoding ended."""
        if isinstance(item, Crops):
            self._pieces[item.attempt][item.position] = self._spool.add(item.pixels)
        else:
            self.outcomes[item.request] = item

    def chunks(self, attempts: Sequence[Attempt], size: int) -> Iterator[Tensor]:
        """Yield the attempts' clips in order, as (size, clip_frames, 3, S, S), however decoders cut them."""
        pieces = (piece() for attempt in attempts for _, piece in sorted(self._pieces[attempt].items()))
        return rebatched(pieces, size)

    def close(self) -> None:
        """Free the pixels."""
        self._pieces.clear()
        self._spool.close()


@contextmanager
def load_clips(
    steps: Sequence[Sequence[Request]], recipe: Recipe, device: torch.device, decoder: str
) -> Iterator[Iterator[Clips]]:
    """Yield each step's clips, in order. They are valid until the next are asked for."""
    owners: dict[Request, Clips] = {}
    recipe = recipe.model_copy(update={"motion": False, "gate": False})  # a step takes just pixels, and all
    with Stages() as stages:
        arrivals: Channel[Crops | Decoded | Failure] = stages.channel(8)
        complete: Channel[Clips] = stages.channel(_STEPS_HELD)
        decode = DecodeStage(stages, recipe, device, decoder, arrivals, arrivals)

        def collect() -> None:
            for item in arrivals.take():
                # A span of a dropped attempt may still be decoding after its video has been settled.
                if isinstance(item, Crops) and item.attempt.dropped:
                    continue
                clips = owners[item.request]
                clips.add(item)
                if not isinstance(item, Crops) and None not in clips.outcomes.values():
                    complete.put(clips)

        def begin(requests: Sequence[Request]) -> Clips:
            clips = Clips(requests, device)
            stages.on_exit(clips.close)
            owners.update(dict.fromkeys(requests, clips))
            decode.submit(requests)
            if not requests:
                complete.put(clips)
            return clips

        def wait_for(clips: Clips) -> bool:
            return next(complete.take(lambda item: item is clips), None) is not None

        def in_order() -> Iterator[Clips]:
            ahead = [begin(requests) for requests in steps[:_STEPS_HELD]]
            for number in range(len(steps)):
                clips = ahead.pop(0)
                if not wait_for(clips):
                    return  # a stage failed, and leaving `stages` raises its error
                yield clips
                clips.close()
                if number + _STEPS_HELD < len(steps):
                    ahead.append(begin(steps[number + _STEPS_HELD]))

        stages.start("collect", collect, 1)
        yield in_order()
