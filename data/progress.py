"""Progress bars on standard error, with the time remaining."""

import sys

from tqdm import tqdm


def progress_bar(description: str, total: float, shown: bool) -> tqdm:
    return tqdm(
        desc=description,
        total=total,
        disable=not shown,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every redraw
        dynamic_ncols=True,
    )
