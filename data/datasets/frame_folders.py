"""A folder of numbered images as a video: which of its images are the frames."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import pairwise
from pathlib import Path

from ..errors import InputError, some_of
from ..files.atomic import visible_entries
from .frame_order import Position, frame_positions, numbers_in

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
        | \d\d[01]\d(?:19|20)\d\d\d*                          # 31012024
        | 1\d{9,}                                            # seconds since 1970
        | \d+\.\d+                                           # 12.04
    )(?:(?:[-_.:,+ thms]|[ ]at[ ])*\d+)*"""
_CAMERA = r"(?:cam|camera|ch|channel|view)(?:\d\d?(?!\d)|[-_ ]\d\d?(?=\D\d{3}|\D[a-z]|$))"
_FIELD = re.compile(rf"(?P<camera>{_CAMERA})|(?P<number>\d+)")
_FIELD_OR_TIME = re.compile(rf"(?P<camera>{_CAMERA})|(?P<time>{_TIME})|(?P<number>\d+)", re.VERBOSE)


def numbered_images(folder: Path) -> list[Path]:
    """List the images that may be a folder's frames, in order.

    Flow, masks, thumbnails and strays are left out. They may still be several series: see `frame_images`.
    """
    images = [
        entry
        for entry in visible_entries(folder)
        if entry.suffix.lower() in IMAGE_SUFFIXES and re.search(r"\d", entry.stem)
    ]
    if not images:
        return []
    images.sort(key=lambda image: numbers_in(image.stem))
    pictures = _without_companions(_without_strays(images))
    positions, *_ = frame_positions(pictures)
    return sorted(pictures, key=positions.__getitem__)


def frame_images(folder: Path) -> list[Path]:
    """List a folder's frames in order, or refuse it if it is unclear which they are or how they follow."""
    images = numbered_images(folder)
    if not images:
        raise InputError("the folder holds no numbered images; list a video or a folder of frames")
    positions, *other_readings = frame_positions(images)
    if any(sorted(images, key=reading.__getitem__) != images for reading in other_readings):
        raise InputError(
            f"the dates in {images[0].name} and {images[-1].name} may be day-first or month-first; "
            "rename the images so that their dates start with the year"
        )
    series = _series(images, positions)
    if len(series) > 1:
        first_names = some_of(sorted(each[0].name for each in series), shown=4)
        raise InputError(
            f"the folder holds {len(series)} series of images, which start with {first_names}; "
            "give each series a folder of its own"
        )
    return images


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


def _words(image: Path) -> set[str]:
    """`frame` and `gt` for `FrameGT12.png`."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", image.stem)}


def _grouped(images: list[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups = defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    return list(groups.values())


def _without_strays(images: list[Path]) -> list[Path]:
    """Leave out the odd image that has no place in the main series, such as `logo2.png` or `007 (1).jpg`."""
    forms = _grouped(images, _form)
    main = max(forms, key=len)
    rare_forms = [form for form in forms if len(form) <= min(_MOST_STRAYS, len(main) / 3)]
    rare = [image for form in rare_forms for image in form]
    if not rare or len(rare) > len(main):  # names that each have their own form, such as with a hash
        return images
    taken = {numbers_in(image.stem) for image in main}
    first, last = min(taken), max(taken)

    def has_a_place(image: Path) -> bool:
        numbers = numbers_in(image.stem)[: len(first)]
        in_range = first[0] - 1 <= numbers[0] <= last[0] + 1
        return _prefix(image) == _prefix(main[0]) and in_range and numbers not in taken

    strays = {image for image in rare if not has_a_place(image)}
    return [image for image in images if image not in strays]


def _without_companions(images: list[Path]) -> list[Path]:
    """Leave out flow, masks, depth and thumbnails, unless the folder holds nothing else."""
    forms = _grouped(images, _form)
    wordings = [_words(form[0]) for form in forms]
    shared_words = set.intersection(*wordings)
    companions = set()
    for form, words in zip(forms, wordings, strict=True):
        own_words = words - shared_words
        if own_words in _FLOW_AXES or any(map(_COMPANION.fullmatch, own_words)):
            companions.update(form)
    return [image for image in images if image not in companions] or images


def _series(images: list[Path], positions: dict[Path, Position]) -> list[list[Path]]:
    """Split sorted images where their names show several series."""
    prefixes = _grouped(images, _prefix)
    if len(prefixes) > 1:
        return prefixes
    forms = _grouped(images, _form)
    if len(set(positions.values())) < len(images):  # some frames come twice
        if len(forms) > 1:
            return forms
        padded_digits = max(map(_digit_count, images))
        return _grouped(images, lambda image: _digit_count(image) == padded_digits)
    if len(forms) > 1 and _wordings_take_turns(images):
        return forms
    return _series_by_number(images)


def _wordings_take_turns(images: list[Path]) -> bool:
    """Whether words alternate, as `_left` and `_right` do. A label on a stretch of frames does not."""
    wordings = [re.sub(r"[\W\d_]", "", _plain_name(image)) for image in images]
    counts = Counter(wordings)
    common = [wording for wording in wordings if counts[wording] >= max(len(images) / 10, 3)]
    changes = sum(earlier != later for earlier, later in pairwise(common))
    return changes > max(len(images) / 4, 2)


def _series_by_number(images: list[Path]) -> list[list[Path]]:
    """Tell `cam1_0001` and `cam2_0001` apart. A date or time counts as one number."""
    fields = [list(_FIELD_OR_TIME.finditer(_plain_name(image))) for image in images]
    if not all(any(field.lastgroup == "time" for field in name) for name in fields):
        fields = [list(_FIELD.finditer(_plain_name(image))) for image in images]
    kinds, columns = [], []
    for column in zip(*fields, strict=False):
        values = [numbers_in(field[0]) for field in column]
        if len(set(values)) > 1:
            kinds.append(column[0].lastgroup)
            columns.append(values)
    if len(columns) < 2:
        return [images]
    if "camera" in kinds:
        series_numbers = columns[kinds.index("camera")]
    elif kinds[0] == "time" or any(values == sorted(set(values)) for values in columns):
        return [images]  # one number counts through the whole folder
    else:
        series_numbers = min(columns, key=lambda values: len(set(values)))
    series_of = dict(zip(images, series_numbers, strict=True))
    return _grouped(images, series_of.__getitem__)
