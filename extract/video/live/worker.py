"""The program that a camera's process runs: one order on standard input, messages on standard output.

The order comes through a pipe so that no password is ever in a process's title.
"""

import os
import pickle
import signal
import sys
import threading
import traceback
from pathlib import Path

from .connection import on_redirect
from .decoding import Outlet
from .messages import Finished, Gap, Message, Offline, Order
from .recordings import RecordingReader
from .streams import StreamReader


def serve() -> None:
    """Read one camera until its footage ends, or until the parent has gone."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd tells every process, but the parent goes first
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not corrupt the replies
    order: Order = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def send(message: Message) -> None:
        pickle.dump(message, replies, protocol=5)
        replies.flush()

    def leave(reason: str) -> None:
        send(Offline(reason))
        os._exit(1)

    on_redirect(leave)
    outlet = Outlet(order, send)
    try:
        if isinstance(order.source, Path):
            os.nice(15)  # recordings can wait, and live cameras cannot
            RecordingReader(order, outlet).run()
        else:
            os.nice(10)  # or many cameras would starve the encoder, with frames that it must then drop
            StreamReader(order, outlet).run()
        outlet.restart()
    except Exception as error:
        # Its text may hold the address.
        place = traceback.extract_tb(error.__traceback__)[-1]
        leave(f"a fault in lasvad; please report {type(error).__name__} at {place.filename}:{place.lineno}")
    send(Gap())
    send(Finished())
    os._exit(0)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    serve()
