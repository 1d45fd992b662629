"""The text features of many sentences, kept in the user's cache because encoding them takes seconds."""

import hashlib
import io
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...data.files.atomic import write_bytes
from ...extract.extractor import FeatureExtractor
from ...models.weights.downloads import cache_folder

log = logging.getLogger(__name__)

_SENTENCES_WORTH_A_NOTE = 500


def embed_groups(extractor: FeatureExtractor, groups: Sequence[Sequence[str]]) -> list[np.ndarray]:
    """Return each group's unit text features, (sentences, dim). If all are cached, no network is loaded."""
    paths = [_cache_path(extractor, sentences) for sentences in groups]
    found = [_cached(path, len(sentences)) for path, sentences in zip(paths, groups, strict=True)]
    missing_count = sum(len(group) for group, texts in zip(groups, found, strict=True) if texts is None)
    if missing_count >= _SENTENCES_WORTH_A_NOTE:
        log.info("encoding %s sentences; they are kept for next time", f"{missing_count:,}")
    return [
        _embed(extractor, sentences, path) if texts is None else texts
        for sentences, path, texts in zip(groups, paths, found, strict=True)
    ]


def _cache_path(extractor: FeatureExtractor, sentences: Sequence[str]) -> Path:
    facts = json.dumps([extractor.recipe.encoder, extractor.recipe.weights_sha256, *sentences])
    return cache_folder() / "texts" / f"{hashlib.sha256(facts.encode()).hexdigest()[:32]}.npz"


def _cached(path: Path, sentence_count: int) -> np.ndarray | None:
    try:
        with np.load(path, allow_pickle=False) as archive:  # a zip, whose checksum shows damage
            texts = archive["texts"]
    except Exception:  # whatever is wrong with it, it can be made again
        return None
    return texts if len(texts) == sentence_count else None


def _embed(extractor: FeatureExtractor, sentences: Sequence[str], path: Path) -> np.ndarray:
    texts = extractor.embed_texts(sentences).numpy()
    content = io.BytesIO()
    np.savez(content, texts=texts)
    with suppress(OSError):  # a cache that cannot be written only costs time
        write_bytes(path, content.getbuffer())
    return texts
