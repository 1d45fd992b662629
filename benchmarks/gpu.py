"""Everything that needs a GPU, in one go: probe NVDEC, run the GPU tests, then time extraction and training.

Needs no network: the benchmarks run on seeded random weights. Other arguments go to extraction.py.
"""

import os
import subprocess
import sys
from pathlib import Path

import av
import torch

from lasvad.extract.devices import resolve_device
from lasvad.extract.video.probe import probe_decoders

ROOT = Path(__file__).parent.parent
COMPILED = "extraction with LASVAD_COMPILE=1"


def main() -> None:
    device = resolve_device("cuda")
    rows = {
        "GPU": torch.cuda.get_device_name(device),
        "versions": f"torch {torch.__version__}, av {av.__version__}",
        **{name: f"failed: {why}" if why else "decodes" for name, why in probe_decoders(device).items()},
    }
    extraction = ["benchmarks/extraction.py", "--random-weights", *sys.argv[1:]]
    steps = {
        "GPU tests": ["-m", "pytest", "-q", "-m", "gpu"],
        "extraction": extraction,
        COMPILED: [*extraction, "--scripts", "pytorch", "--cases", "clip-240p-10-crops", "i3d-240p"],
        "training": ["benchmarks/training.py"],
        "finetuning": ["benchmarks/finetune_step.py"],
    }
    for name, arguments in steps.items():
        print(f"\n{name}", flush=True)
        environment = {**os.environ, "LASVAD_REQUIRE_GPU": "1", "LASVAD_COMPILE": str(int(name == COMPILED))}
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
