"""What the names that people give to classes and splits mean."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Literal

from ..errors import InputError, closest

NORMAL = "normal"
ANOMALY = "anomaly"
"""The class of a dataset that says only whether each video is anomalous."""
Split = Literal["train", "val", "test"]

SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "trainset", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "valset", "dev", "development"], "val"),
    **dict.fromkeys(["test", "tests", "testing", "testset", "eval", "evaluation"], "test"),
    **dict.fromkeys(["holdout", "heldout"], "test"),
}
FILLER_WORDS = frozenset(
    {"clip", "clips", "data", "dataset", "files", "footage", "frames", "part", "set", "split"}
    | {"video", "videos"}
)
"""Words that say neither the class nor the split, as in `training_videos`."""
ANOMALY_WORDS = frozenset({"abnormal", "anomalies", "anomalous", "anomaly"})
XD_CLASSES = {
    "B1": "Fighting",
    "B2": "Shooting",
    "B4": "Riot",
    "B5": "Abuse",
    "B6": "CarAccident",
    "G": "Explosion",
}
"""The codes in XD-Violence's file names."""

# UCF-Crime has z_Normal_Videos_event, Training_Normal_Videos_Anomaly and Normal_Videos_for_Event_Recognition.
_UCF_CRIME_WORDS = frozenset({"anomaly", "event", "for", "recognition", "z"})
_MISSING = frozenset(
    {"", "#n/a", "<na>", "missing", "n.a", "n/a", "na", "nan", "nil", "none", "notapplicable", "null", "tbd"}
    | {"todo", "undefined", "unknown", "unlabeled", "unlabelled", "nolabel", "notlabeled", "notlabelled"}
    | {"notsure", "unsure", "unclear", "unsorted"}
    | {"#div/0", "#name", "#null", "#num", "#ref", "#value"}  # what a spreadsheet's failed formulas show
)
_FLAGS = {
    **dict.fromkeys(["0", "false", "no", "n"], False),
    **dict.fromkeys(["1", "true", "yes", "y"], True),
}
_NEGATIVE_NAMES = frozenset(
    {"background", "benign", "neg", "negative", "negatives", "nominal", "nothing", "ok", "ordinary"}
    | {"falsealarm", "falsealarms", "falsepositive", "falsepositives", "regular"}
)
_COMMON_INCIDENTS = ANOMALY_WORDS | {
    *("accident", "crash", "crime", "event", "fall", "fight", "fighting", "fire", "incident", "smoke"),
    *("theft", "violence", "violent"),
}
_NUMBER = re.compile(r"(-?\d+)(?:[.,]0+)?")
_PUNCTUATION = " \t\n\xa0.!?:*'\"`[]\u2013\u2014\u2018\u2019\u201c\u201d"


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """Return a key that is the same for `RoadAccidents`, `road accidents` and `road_accidents`."""
    # macOS spells a folder's accents in two characters, and some keyboards type full-width letters.
    return re.sub(r"[\s\u200b\ufeff_-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def words_of(name: str) -> list[str]:
    """Split a name into lower-case words and numbers: `noFight_01` is no, fight, 01."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", spaced.casefold())


def telling_words(name: str) -> list[str]:
    """List a name's words without numbers and fillers such as `videos`."""
    return [word for word in words_of(name) if word not in FILLER_WORDS and not word.isdecimal()]


@lru_cache(maxsize=4096)
def split_named(name: str) -> Split | None:
    """The split that `name` stands for, such as `Training`, `dev` or `test_set_1`."""
    return SPLIT_WORDS.get("".join(telling_words(name)))


def parse_split(text: str) -> Split | None:
    """Read a split as people spell it. An empty text is no split."""
    if text.strip() and not split_named(text):
        raise InputError(f"split is '{text}'; use train, val or test")
    return split_named(text)


@lru_cache(maxsize=4096)
def is_normal(name: str) -> bool:
    """Say whether a name says `normal` and nothing else, as `Normal.` and `Testing_Normal_Videos` do."""
    words = set(telling_words(name)) - SPLIT_WORDS.keys()
    if "videos" in words_of(name):
        words -= _UCF_CRIME_WORDS
    return class_key(name) == NORMAL or words in ({NORMAL}, {"normals"})


@lru_cache(maxsize=4096)
def is_missing(text: str) -> bool:
    """Say whether a text stands for an empty cell, as `N/A` and `-` do."""
    return class_key(text.strip(_PUNCTUATION)) in _MISSING


def is_number(name: str) -> bool:
    """Say whether a label is a whole number."""
    return bool(_NUMBER.fullmatch(name))


def flag_value(name: str) -> bool | None:
    """What a label such as `1`, `false` or `yes` says about being anomalous; None for any other name."""
    return _FLAGS.get(name.casefold())


def may_mean_normal(name: str, classes: Collection[str]) -> bool:
    """Say whether a class is probably the negative one: `NonViolence`, `negative`, `normal day`, `nromal`.

    `no_helmet` is a real anomaly, so a negation counts only if it negates a common incident or another class.
    """
    key = class_key(name)
    if key in _NEGATIVE_NAMES or words_of(name)[:1] == [NORMAL]:
        return True
    incidents = {incident.removesuffix("s") for incident in (*_COMMON_INCIDENTS, *map(class_key, classes))}
    telling = "".join(telling_words(name)).removesuffix("s")
    negations = [prefix for prefix in ("no", "non", "not", "without") if telling.startswith(prefix)]
    if any(telling.removeprefix(prefix) in incidents for prefix in negations):
        return True
    is_misspelt = key.startswith("n") and len(key) <= len(NORMAL) + 1 and closest(key, [NORMAL])
    return bool(is_misspelt)


def is_negative(name: str, normal_keys: Collection[str]) -> bool:
    """Say whether a name is the negative class's, certainly or probably."""
    return is_normal(name) or class_key(name) in normal_keys or may_mean_normal(name, ())


@lru_cache(maxsize=4096)
def names_in(text: str) -> tuple[str, ...]:
    """Split a label as typed into names: `fire+fight`, `fire, fight.` and `['fire', 'fight']` hold two."""
    if re.search(r"[\x00-\x08\x0e-\x1f]", text):  # it would look like another class, and not be it
        raise InputError(f"label {text!r} holds a control character; type it again")
    if number := _NUMBER.fullmatch(text.strip()):  # spreadsheets write 1 as 1.0 or 1,0
        return (number[1],)
    names = [part.strip(_PUNCTUATION) for part in re.split(r"[+,;|\uff0c\u3001](?![^(]*\))", text)]
    return tuple(name for name in names if class_key(name))


def anomaly_classes(names: Iterable[str], normal_keys: Collection[str] = ()) -> tuple[str, ...]:
    """Return the distinct anomaly classes among one video's names: none if it is normal."""
    distinct = {class_key(name): name for name in names}
    anomalies = [name for key, name in distinct.items() if key not in normal_keys and not is_normal(name)]
    if anomalies and len(anomalies) < len(distinct):
        raise InputError(f"label '{'+'.join(distinct.values())}' is both normal and anomalous; keep one")
    return tuple(anomalies)


def parse_labels(text: str) -> tuple[str, ...] | None:
    """Read a label's anomaly classes: none for `normal`, and None for an empty text or `N/A`."""
    names = [name for name in names_in(text) if not is_missing(name)]
    return anomaly_classes(names) if names else None
