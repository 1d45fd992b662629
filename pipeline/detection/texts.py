"""The text features of many sentences, kept in the user's cache because encoding them takes seconds."""

import io
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from ...extract.cache import Key, recall, remember
from ...extract.extractor import FeatureExtractor

log = logging.getLogger(__name__)

_SENTENCES_WORTH_A_NOTE = 500


def embed_banks(
    extractor: FeatureExtractor, banks: Sequence[Mapping[str, Sequence[str]]]
) -> list[list[np.ndarray]]:
    """Embed each class's sentences in each bank, in order."""
    texts = iter(embed_groups(extractor, [sentences for bank in banks for sentences in bank.values()]))
    return [[next(texts) for _ in bank] for bank in banks]


def embed_groups(extractor: FeatureExtractor, groups: Sequence[Sequence[str]]) -> list[np.ndarray]:
    """Return each group's unit text features, (sentences, dim). If all are cached, no network is loaded."""
    found = [recall(_key(extractor, sentences)) for sentences in groups]
    missing_count = sum(len(group) for group, content in zip(groups, found, strict=True) if content is None)
    if missing_count >= _SENTENCES_WORTH_A_NOTE:
        log.info("encoding %s sentences; they are kept for next time", f"{missing_count:,}")
    return [
        _embed(extractor, sentences) if content is None else np.load(io.BytesIO(content), allow_pickle=False)
        for sentences, content in zip(groups, found, strict=True)
    ]


def _key(extractor: FeatureExtractor, sentences: Sequence[str]) -> Key:
    return extractor.cache_key("texts", *sentences)


def _embed(extractor: FeatureExtractor, sentences: Sequence[str]) -> np.ndarray:
    texts = extractor.embed_texts(sentences).numpy()
    content = io.BytesIO()
    np.save(content, texts)
    remember(_key(extractor, sentences), content.getvalue())
    return texts
