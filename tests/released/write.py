"""Write a release's fixtures: tiny stores and runs, with the scores that the release gives for them.

Run it once with the release installed, and commit the folder: `python tests/released/write.py FOLDER`.
A folder is never written again; `test_released.py` holds every later version to it.
"""

import json
import os
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import av
import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file

from lasvad.data import Store
from lasvad.extract import extract
from lasvad.pipeline import Detector, evaluate, import_features, inspect, train

MODEL = {
    "embed_dim": 32,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 4, "heads": 1, "layers": 1},
}
TINY = {
    "recipe": {"encoder": "released-clip", "short_side": 32, "crop_size": 32, "stride_frames": 4},
    "weights": "released-clip.safetensors",
}
SMALL_HEADS = {"lasvad": {"width": 8}, "tacnet": {"width": 8}, "batch_size": 4, "learning_rate": 0.003}


def write_model():
    Path("released-clip.json").write_text(json.dumps(MODEL))
    open_clip.add_model_config("released-clip.json")
    torch.manual_seed(0)
    tensors = open_clip.CLIP(**MODEL).state_dict()
    # A vocabulary that repeats takes little room in git.
    words = tensors["token_embedding.weight"]
    tensors["token_embedding.weight"] = words[torch.arange(len(words)) % 61]
    save_file(tensors, TINY["weights"])


def write_videos():
    """Twelve drifting textures. In a `fire` a red patch flickers for a while, and in a `fall` a blue one."""
    rows = ["video,label,split,events,frames"]
    for number in range(12):
        label = ("normal", "fire", "normal", "fall")[number % 4]
        frame_count, random = 70 + 3 * number, np.random.default_rng(number)
        scene = np.kron(random.integers(60, 200, (6, 8, 3)), np.ones((8, 8, 1))).astype(np.uint8)
        path = Path(f"videos/{label}/{number}.mp4")
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", rate=10, width=64, height=48)
            for frame_number in range(frame_count):
                pixels = np.roll(scene, frame_number // 4, axis=1)
                if label != "normal" and 24 <= frame_number < 48:
                    pixels[8:40, 16:48] = np.eye(3)[0 if label == "fire" else 2] * random.integers(128, 255)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
            container.mux(stream.encode())
        events = "" if label == "normal" else "24-48"
        rows.append(f"{path},{label},{'train' if number < 8 else 'test'},{events},{frame_count}")
    Path("videos.csv").write_text("\n".join(rows) + "\n")
    Path("thermal").mkdir()
    for number in range(9):
        levels = 7000 + 40 * np.roll(np.indices((32, 32)).sum(axis=0), number, axis=1)
        Image.fromarray(levels.astype(np.uint16)).save(f"thermal/{number}.png")


def write_stores():
    one = "videos/fire/9.mp4"
    extract("videos.csv", "stores/exact", **TINY)
    extract("thermal", "stores/exact", **TINY)
    extract("videos.csv", "stores/fast", fast=True, **TINY)
    extract(one, "stores/three-crops", crops=3, stride_seconds=0.5, **TINY)
    extract(one, "stores/clip")
    extract(one, "stores/clip-fast", fast=True)
    extract(one, "stores/c3d-snippets", recipe="c3d-snippets", weights="random", stride_seconds=5)
    extract(one, "stores/i3d", recipe="i3d", weights="random", stride_seconds=5)
    for video_id, video in Store("stores/exact").items():
        path = Path(f"features/{video_id}.npy")
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, video.features[::4])
    import_features("videos.csv", "stores/imported", features="features")


def write_runs():
    common = {"epochs": 6, "config": SMALL_HEADS, "weights": TINY["weights"]}
    for head in ("lasvad", "tacnet", "mil"):
        train("videos.csv", f"runs/{head}", store="stores/exact", head=head, **common)
    train("videos.csv", "runs/fast", store="stores/fast", **common)
    train("videos.csv", "runs/imported", store="stores/imported", epochs=6, config=SMALL_HEADS)
    backbone = {"epochs": 1, "blocks": 1, "always_keep": True, "learning_rate": 0.001}
    tuned = common | {"config": SMALL_HEADS | {"backbone": backbone}}
    train("videos.csv", "runs/finetuned", store="stores/exact", finetune=True, **tuned)

    # The same call as for `runs/lasvad`, stopped as it is about to write its result.
    replace = Path.replace

    def stop_at_the_weights(path, target):
        if Path(target).name == "weights.safetensors":
            raise KeyboardInterrupt
        return replace(path, target)

    Path.replace = stop_at_the_weights
    try:
        train("videos.csv", "runs/unfinished", store="stores/exact", head="lasvad", **common)
    except KeyboardInterrupt:
        Path.replace = replace


def described(detection):
    arrays = ("scores", "class_scores", "attention", "clusters")
    found = {name: getattr(detection, name) for name in arrays}
    found = {
        name: values.astype(float).round(6).tolist() for name, values in found.items() if values is not None
    }
    return found | {"events": [asdict(event) for event in detection.events]}


def write_expected():
    weights = TINY["weights"]
    cases = {
        "lasvad": ({"model": "runs/lasvad", "weights": weights}, "exact"),
        "tacnet": ({"model": "runs/tacnet", "weights": weights}, "exact"),
        "mil": ({"model": "runs/mil", "weights": weights}, "exact"),
        "fast": ({"model": "runs/fast", "weights": weights}, "fast"),
        "imported": ({"model": "runs/imported"}, "imported"),
        "finetuned": ({"model": "runs/finetuned"}, None),
        "descriptions": ({"store": "stores/exact", "weights": weights, "classes": "fire,fall"}, "exact"),
        "clip": ({"store": "stores/clip"}, "clip"),
        "clip-fast": ({"store": "stores/clip-fast"}, "clip-fast"),
    }
    expected = {"inspect": {}, "detectors": {}}
    for folder in sorted([*Path("stores").iterdir(), *Path("runs").iterdir()]):
        expected["inspect"][folder.as_posix()] = inspect(folder)
    for name, (options, store) in cases.items():
        detector, store = Detector(**options), store and f"stores/{store}"
        stored = list(Store(store).values())[:2] if store else []
        raw = [] if name == "imported" else ["videos/fire/9.mp4", "thermal"][: 1 if "clip" in name else 2]
        case = expected["detectors"][name] = {
            "options": options,
            "store": store,
            "classes": detector.classes,
            "threshold": detector.threshold,
            "stored": {found.id: described(found) for found in detector.detect(stored)},
            "raw": {path: described(detector(path)) for path in raw},
        }
        if "model" in options:
            figures = evaluate("videos.csv", store=store, resamples=0, **options)
            case["figures"] = {key: getattr(figures, key) for key in ("auc", "ap", "video_auc")}
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    for step in (write_model, write_videos, write_stores, write_runs, write_expected):
        step()
    for unneeded in ("features", "lasvad-evaluation", *Path("runs").glob("*/tensorboard")):
        shutil.rmtree(unneeded)
