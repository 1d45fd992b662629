"""Planning an attempt at a video: its index, the clips still to be encoded, and the decoders' tasks."""

import zlib
from dataclasses import replace

import numpy as np
import torch

from ...data.datasets.area import WHOLE_FRAME
from ...data.errors import InputError
from ...data.store.fingerprint import Fingerprint
from ..recipe import Recipe
from ..transforms.gate import STRETCH_SNIPPETS
from ..transforms.sampling import Wanted, sample
from ..video.indexing.index import NO_SUCH_FILE
from ..video.isolation.process import DecoderProcess
from ..video.spans import plan_spans
from .messages import Attempt, Request, Source, Task

_GPU_CLIP_CHUNK_FRAMES = 128


def find_source(request: Request, process: DecoderProcess, recipe: Recipe) -> Source:
    """Fingerprint and index a request's video, unless the request already knows it as it is."""
    path = request.video.path
    if not (path.is_file() or path.is_dir()):
        raise InputError(NO_SUCH_FILE)
    if request.known and request.known.fingerprint.matches(path):
        return request.known
    stretch = recipe.sixteen_bit == "stretch"
    return Source(Fingerprint.of(path), process.index(path, request.video.fps, stretch))


def plan_attempt(request: Request, source: Source, recipe: Recipe, tries: int) -> Attempt:
    """Sample a video's clips, and leave out those that an interrupted job has encoded."""
    sampled = sample(recipe, source.index.edge_seconds)
    wanted = Wanted(request.augmentation.clips(sampled, recipe)) if request.augmentation else sampled.wanted
    way = "s" if source.index.packets else "w"  # skipping packets, or the whole file
    plan = f"{zlib.crc32(wanted.frames.tobytes()):08x}{way}"
    if request.area != WHOLE_FRAME:
        plan += f"{zlib.crc32(str(request.area).encode()):08x}"
    earlier = list(request.unfinished.pieces(source.fingerprint, plan)) if request.unfinished else []
    is_missing = np.ones(len(wanted.clips), bool)
    for piece in earlier:
        is_missing[piece.snippets] = False
    is_missing[-1] = True  # an attempt has at least one span
    stretches = np.arange(len(is_missing)) // stretch_snippets(recipe)
    snippets = np.flatnonzero(np.isin(stretches, stretches[is_missing]))
    wanted = wanted[snippets]
    motion = wanted.unmeasured_motion()
    is_repeat = np.zeros((len(snippets), 1 if request.augmentation else recipe.crops), bool)
    return Attempt(request, source, sampled, plan, earlier, snippets, wanted, motion, is_repeat, tries)


def stretch_snippets(recipe: Recipe) -> int:
    """Return how many snippets belong together: a video is cut or resumed only at a multiple of this."""
    return STRETCH_SNIPPETS if recipe.gate else 1


def plan_tasks(
    attempt: Attempt,
    decoders: tuple[str, ...],
    recipe: Recipe,
    device: torch.device,
    *,
    cores: int,
    videos_after: int,
) -> list[Task]:
    """Cut an attempt into tasks that can be decoded side by side."""
    # A core takes several times as long over a span as NVDEC, or as the average.
    share = 1 / (4 * cores)
    if recipe.subtract_mean_clip:  # that mean needs a video in one piece
        share = 1
    frames, size = attempt.wanted.frames, stretch_snippets(recipe)
    stretches = np.pad(frames, ((0, -len(frames) % size), (0, 0)), "edge").reshape(-1, size * frames.shape[1])
    tasks = []
    for run, span in plan_spans(attempt.source.index, stretches, share, videos_after):
        clip_range = slice(run.start * size, min(run.stop * size, len(frames)))
        if device.type == "cuda" and recipe.clip_frames > 1 and recipe.crops == 1:
            # Every frame is wanted, and launching kernels is the cost.
            span = replace(span, chunk_frames=_GPU_CLIP_CHUNK_FRAMES)
        tasks.append(Task(attempt, clip_range, span, decoders))
    return tasks
