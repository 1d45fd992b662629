"""A folder of numbered images as a video: which of its images are the frames."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import pairwise
from pathlib import Path

from ..errors import InputError, some_of
from ..files.atomic import visible_entries

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})

# Words for images that are made from the picture, or that go with it.
_COMPANION = re.compile(
    r"(opt|optical)?flow[xyuv]?|(mask|label|annotation|thumb|thumbnail|preview|depth|depthmap|heatmap)s?"
    r"|gt|groundtruth|seg|segmentation|disp|disparity|cover|poster"
)
_FLOW_AXES = ({"x"}, {"y"}, {"u"}, {"v"})
_MOST_STRAYS = 2  # of one form of name

_CALENDAR_WORD = re.compile(
    r"""(?<![a-z])(
        jan(uary)? | feb(ruary)? | mar(ch)? | apr(il)? | may | june? | july? | aug(ust)? | sep(t|tember)?
        | oct(ober)? | (nov|dec)(ember)? | (mon|fri|sun)(day)? | tue(sday)? | wed(nesday)? | thu(rsday)?
        | sat(urday)? | [ap]m
    )(?![a-z])""",
    re.VERBOSE,
)
# A date or time, with the numbers that follow it directly: they count the fractions of a second.
_TIME = r"""(?:
        (?:19|20)\d\d[01]\d[0-3]\d+                          # 20240131
        | \d\d?[-_., ]+\d\d?[-_., ]+(?:19|20)\d\d(?!\d)      # 31-01-2024
        | \d{1,4}[-_.: h]+\d\d?[-_.: m]+\d\d(?!\d)           # 2024-01-31, 23.59.59, 1h02m03
        | \d{6,8}[-_ t]\d{6}                                 # 240131_235959
        | [0-2]\d[0-5]\d[0-5]\d[-_]\d{3}(?!\d)               # 235959_040
        | \d\d?m\d\ds                                        # 2m03s
        | 1\d{9,}                                            # seconds since 1970
        | \d+\.\d+                                           # 12.04
    )(?:(?:[-_.:,+ thms]|[ ]at[ ])*\d+)*"""
_CAMERA = r"(?:cam|camera|ch|channel|view)(?:\d\d?(?!\d)|[-_ ]\d\d?(?=\D\d{3}|\D[a-z]|$))"
_FIELD = re.compile(rf"(?P<camera>{_CAMERA})|(?P<number>\d+)")
_FIELD_OR_TIME = re.compile(rf"(?P<camera>{_CAMERA})|(?P<time>{_TIME})|(?P<number>\d+)", re.VERBOSE)


def numbered_images(folder: Path) -> list[Path]:
    """The images that may be a folder's frames, in numeric order whether or not the numbers are zero-padded.

    Flow, masks, thumbnails and strays are left out. They may still be several series: see `frame_images`.
    """
    images = [
        entry
        for entry in visible_entries(folder)
        if entry.suffix.lower() in IMAGE_SUFFIXES and re.search(r"\d", entry.stem)
    ]
    images.sort(key=lambda image: _numbers(image.stem))
    return _without_companions(_without_strays(images)) if images else []


def frame_images(folder: Path) -> list[Path]:
    """A folder's frames in order. It is refused if it has none, or several series that could each be them."""
    images = numbered_images(folder)
    if not images:
        raise InputError("the folder holds no numbered images; list a video or a folder of frames")
    series = _series(images)
    if len(series) > 1:
        first_names = some_of(sorted(each[0].name for each in series), shown=4)
        raise InputError(
            f"the folder holds {len(series)} series of images, which start with {first_names}; "
            "give each series a folder of its own"
        )
    return images


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _digit_count(image: Path) -> int:
    return sum(map(str.isdigit, image.stem))


def _plain_name(image: Path) -> str:
    """The stem in lower case, with a digit for each month or weekday, which are no part of its wording."""
    return _CALENDAR_WORD.sub("-0-", image.stem.casefold())


def _form(image: Path) -> str:
    """`img_#.jpg` for `img_0001.jpg`."""
    return re.sub(r"\d+", "#", _plain_name(image)) + image.suffix.lower()


def _prefix(image: Path) -> str:
    """The letters before the first number."""
    return re.sub(r"\d.*|[\W_]", "", _plain_name(image))


def _grouped(images: list[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups = defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    return list(groups.values())


def _without_strays(images: list[Path]) -> list[Path]:
    """Leaves out the odd image that has no place in the main series, such as `logo2.png` or `007 (1).jpg`."""
    forms = _grouped(images, _form)
    main = max(forms, key=len)
    rare = [image for form in forms if len(form) <= min(_MOST_STRAYS, len(main) / 3) for image in form]
    if not rare or len(rare) > len(main):  # names that each have their own form, such as with a hash
        return images
    taken = {_numbers(image.stem) for image in main}
    first, last = min(taken), max(taken)

    def has_a_place(image: Path) -> bool:
        numbers = _numbers(image.stem)[: len(first)]
        in_range = first[0] - 1 <= numbers[0] <= last[0] + 1
        return _prefix(image) == _prefix(main[0]) and in_range and numbers not in taken

    strays = {image for image in rare if not has_a_place(image)}
    return [image for image in images if image not in strays]


def _without_companions(images: list[Path]) -> list[Path]:
    """Leaves out flow, masks, depth and thumbnails, unless the folder holds nothing else."""
    forms = _grouped(images, _form)
    wordings = [set(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", f[0].stem))) for f in forms]
    shared_words = set.intersection(*wordings)
    companions = set()
    for form, words in zip(forms, wordings, strict=True):
        own_words = words - shared_words
        if own_words in _FLOW_AXES or any(map(_COMPANION.fullmatch, own_words)):
            companions.update(form)
    return [image for image in images if image not in companions] or images


def _series(images: list[Path]) -> list[list[Path]]:
    """Splits sorted images where their names show several series."""
    prefixes = _grouped(images, _prefix)
    if len(prefixes) > 1:
        return prefixes
    forms = _grouped(images, _form)
    if len({_numbers(image.stem) for image in images}) < len(images):  # some frames come twice
        if len(forms) > 1:
            return forms
        padded_digits = max(map(_digit_count, images))
        return _grouped(images, lambda image: _digit_count(image) == padded_digits)
    if len(forms) > 1 and _wordings_take_turns(images):
        return forms
    return _series_by_number(images)


def _wordings_take_turns(images: list[Path]) -> bool:
    """As `_left` and `_right` do. A label that marks a stretch of frames does not, nor does a hash."""
    wordings = [re.sub(r"[\W\d_]", "", _plain_name(image)) for image in images]
    counts = Counter(wordings)
    common = [wording for wording in wordings if counts[wording] >= max(len(images) / 10, 3)]
    return sum(earlier != later for earlier, later in pairwise(common)) > max(len(images) / 4, 2)


def _series_by_number(images: list[Path]) -> list[list[Path]]:
    """Tells `cam1_0001` and `cam2_0001` apart. A date or time counts as one number."""
    fields = [list(_FIELD_OR_TIME.finditer(_plain_name(image))) for image in images]
    if not all(any(field.lastgroup == "time" for field in name) for name in fields):
        fields = [list(_FIELD.finditer(_plain_name(image))) for image in images]
    kinds, columns = [], []
    for column in zip(*fields, strict=False):
        values = [_numbers(field[0]) for field in column]
        if len(set(values)) > 1:
            kinds.append(column[0].lastgroup)
            columns.append(values)
    if len(columns) < 2:
        return [images]
    if "camera" in kinds:
        telling = columns[kinds.index("camera")]
    elif kinds[0] == "time" or any(values == sorted(set(values)) for values in columns):
        return [images]  # one number counts through the whole folder
    else:
        telling = min(columns, key=lambda values: len(set(values)))
    return _grouped(images, dict(zip(images, telling, strict=True)).__getitem__)
