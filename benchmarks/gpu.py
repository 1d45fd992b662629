"""Everything that needs a GPU, in one go: probe NVDEC, run the GPU tests, then time extraction and training.

Needs no network: the benchmarks run on seeded random weights. Other arguments go to extraction.py.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import footage
import numpy as np
import torch

from lasvad.extract.decode.nvdec import NvdecError, read_on_nvdec
from lasvad.extract.decode.spans import Span
from lasvad.extract.hardware import resolve_device

ROOT = Path(__file__).parent.parent


def probe_nvdec(device: torch.device) -> str:
    with tempfile.TemporaryDirectory() as folder:
        (path,) = footage.dataset(Path(folder), (320, 240), 1, 32)
        try:
            pixels = next(read_on_nvdec(Span(path, np.arange(2)), device)).pixels
        except NvdecError as error:
            return f"failed: {error}"
    return f"gave {tuple(pixels.shape)} on {pixels.device}"


def main() -> None:
    device = resolve_device("cuda")
    rows = {
        "GPU": torch.cuda.get_device_name(device),
        "versions": f"torch {torch.__version__}, av {av.__version__}",
        "NVDEC": probe_nvdec(device),
    }
    steps = {
        "GPU tests": ["-m", "pytest", "-q", "-m", "gpu"],
        "extraction": ["benchmarks/extraction.py", "--random-weights", *sys.argv[1:]],
        "training": ["benchmarks/training.py"],
    }
    environment = {**os.environ, "LASVAD_REQUIRE_GPU": "1"}
    for name, arguments in steps.items():
        status = subprocess.run(
            [sys.executable, *arguments], cwd=ROOT, env=environment, check=False
        ).returncode
        rows[name] = f"failed with status {status}" if status else "done"
    print(
        "| check | result |\n|---|---|",
        *(f"| {name} | {result} |" for name, result in rows.items()),
        sep="\n",
    )
    sys.exit(any(result.startswith("failed") for result in rows.values()))


if __name__ == "__main__":
    main()
