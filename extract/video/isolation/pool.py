"""Doing something with each of many videos, on every core."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ....data.progress import progress_bar
from ...threads import Stages, core_count
from .process import DecoderProcess

Item = TypeVar("Item")
Result = TypeVar("Result")


def with_decoders(
    work: Callable[[Item, DecoderProcess], Result], items: Sequence[Item], description: str, progress: bool
) -> list[Result]:
    """Run `work` on each item, on every core, each thread with a decoder of its own."""
    waiting = iter(list(enumerate(items)))

    def serve() -> None:
        with DecoderProcess(stages) as process:
            for number, item in waiting:
                results.put((number, work(item, process)))

    found = {}
    with Stages() as stages, progress_bar(description, len(items), progress and bool(items)) as bar:
        results = stages.channel(1)
        stages.start("frames", serve, core_count(), then=results.close)
        for number, result in results.take():
            found[number] = result
            bar.update()
    return [found[number] for number in range(len(items))]
