"""Kill `lasvad extract` at random moments, and check after each that nothing is lost or wrong.

The job saves twenty times a second instead of every twenty seconds, so that kills land in writes. Each
time it gets to the end, its store is compared with an undisturbed job's, and a new one is begun.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import footage

from lasvad.data import Store

JOB = "from lasvad.data import store; from lasvad.pipeline import cli; store.SHARD_SECONDS = 0.05; cli.main()"


def contents(store: Path) -> dict[str, tuple[bytes, bytes]]:
    opened = Store(store, missing_ok=True)
    assert not opened.damaged_shards
    return {
        name: (video.features.tobytes(), video.timeline.seconds.tobytes()) for name, video in opened.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, moments = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for count, frames in ((12, 60), (1, 3000)):
            footage.dataset(folder / "videos", (320, 240), count, frames)
        (folder / "recipe.yaml").write_text("base: xd\ncrops: 1\nshort_side: 32\ncrop_size: 32\n")

        def job(store: Path) -> subprocess.Popen[bytes]:
            options = ["-o", store, "--recipe", folder / "recipe.yaml", "--weights", "random"]
            command = [sys.executable, "-c", JOB, "extract", folder / "videos", *options]
            return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)

        job(folder / "undisturbed").communicate()
        expected, saved, kills, stores = contents(folder / "undisturbed"), {}, 0, 0
        while kills < wanted or saved:
            with job(folder / str(stores)) as process:
                said = b""
                while b"extract on" not in said and (more := process.stderr.read1()):  # start-up does no work
                    said += more
                try:
                    process.wait(moments.uniform(0, 1.5) if kills < wanted else None)
                except subprocess.TimeoutExpired:
                    process.kill()
            kills += process.returncode == -signal.SIGKILL
            before, saved = saved, contents(folder / str(stores))
            assert before.items() <= saved.items() <= expected.items(), f"lost or wrong after kill {kills}"
            if process.returncode != -signal.SIGKILL:
                assert (process.returncode, saved) == (0, expected)
                saved, stores = {}, stores + 1
    print(
        f"{kills} kills: every store opened, nothing saved was lost, and {stores} finished stores were exact"
    )


if __name__ == "__main__":
    main()
