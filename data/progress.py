"""Progress bars on standard error, with the time remaining."""

import sys
from collections.abc import Collection, Iterator
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(description: str, total: float, shown: bool, done: float = 0) -> tqdm:
    """Make a bar that shows the share done and the time left."""
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        disable=not shown,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every redraw
        dynamic_ncols=True,
    )


def tracked(items: Collection[Item], description: str, shown: bool) -> Iterator[Item]:
    """Yield the items while a bar counts them."""
    with progress_bar(description, len(items), shown) as bar:
        for item in items:
            yield item
            bar.update()
