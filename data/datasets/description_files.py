"""Files of class descriptions, as people type them or paste them from a chat."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError, some_of
from ..files.atomic import read_text
from ..files.settings import parse_text
from .labels import NORMAL, class_key, is_normal, names_in

log = logging.getLogger(__name__)

Descriptions = dict[str, list[str]]
"""Sentences for each class, `normal` first."""

_NAME_KEYS = frozenset({"class", "classname", "label", "name"})
_SENTENCE_KEYS = frozenset({"description", "descriptions", "prompts", "sentences"})
_WRAPPER_KEYS = _SENTENCE_KEYS | {
    "categories",
    "classdescriptions",
    "classes",
    "classnames",
    "labels",
    "names",
}
_LONGEST_NAME_WORDS = 6

_FENCE = re.compile(r"\s*(```|~~~)\s*\w*\s*")
_ABOUT_THE_ANSWER = re.compile(r"[!?]|\b(classes|descriptions|sentences|yaml|here (are|is))\b", re.IGNORECASE)
_CHAT_OPENING = re.compile(
    r"\W*(Absolutely|Below|Certainly|Enjoy|Feel free|Happy to|Here|Hope|I|If you|Let me|Notes?|Of course|Okay"
    r"|Answer(?=\W*$)|Output(?=\W*$)|Response(?=\W*$)|Got it|Sure|These|Tips?|You)\b"
)
_BULLET = re.compile(r"^(\s*)(?:[*\u2022\u2013]|\d+[.)])\s+")
_BOLD_KEY = re.compile(r"^(\s*(?:- )?)\*\*(.+?)(?:\*\*:|:\*\*)")
# `key: value`, where neither is quoted or bracketed.
_PLAIN_VALUE = re.compile(r"""(\s*(?:- +)?[^\s"'\[{#][^:]*: +)([^\s"'\[{|>#].*)""")
# `gate #3` and `door #b`, but not `#1. first` or a `#` after a closing quote, which start comments.
_HASH_IN_SENTENCE = re.compile(r"""(?<=\S )#(?= ?\d+\b(?![.)]))(?<!["'\]:] #)|(?<=\w )#(?=\w)""")
# Characters from Unicode's private area stand in for a sentence's `#` and `:` while YAML is parsed.
_HASH, _COLON = "\ue000", "\ue001"
_RESTORE = str.maketrans({_HASH: "#", _COLON: ":"})


def read_descriptions(path: Path) -> Descriptions:
    """Read a YAML or JSON file that maps each class to its sentences, or that only lists the classes."""
    lines = _without_chat(_inside_fences(read_text(path).split("\n")), path)
    if path.suffix.lower() != ".json":
        lines = [_as_yaml(line) for line in lines]
    content = parse_text("\n".join(lines), path, as_text=True)
    if isinstance(content, str):  # YAML joins bare lines into one text
        content = [name for line in lines for name in names_in(line.partition("#")[0])]
    descriptions: Descriptions = {}
    spelling: dict[str, str] = {}
    for typed_name, value in _entries(content, path):
        name = typed_name.translate(_RESTORE).strip()
        if is_normal(name) and class_key(name) != NORMAL:
            name = NORMAL
        own = descriptions.setdefault(spelling.setdefault(class_key(name), name), [])
        own += _sentences(value, f"{path}: '{name}'")
    if not descriptions:
        raise InputError(f"{path}: names no classes; write lines such as `fire: flames in a room`")
    first, *_ = descriptions
    if any(descriptions.values()) and not descriptions[first] and len(first.split()) > 3:
        raise InputError(
            f"{path}: '{first}' has no sentences; give it some, or delete it if it is not a class"
        )
    return descriptions


def _inside_fences(lines: list[str]) -> list[str]:
    """Blank the code fences and, if they come in pairs, all outside them. Lines keep their numbers."""
    fences = [index for index, line in enumerate(lines) if _FENCE.fullmatch(line)]
    if not fences or len(fences) % 2:
        return ["" if index in fences else line for index, line in enumerate(lines)]
    kept = [""] * len(lines)
    for opening, closing in zip(fences[::2], fences[1::2], strict=True):
        kept[opening + 1 : closing] = lines[opening + 1 : closing]
    return kept


def _without_chat(lines: list[str], path: Path) -> list[str]:
    """Blank the remarks that open and close a chat model's answer."""
    lines = list(lines)
    filled = [index for index, line in enumerate(lines) if line.strip(" \t-") and not line.startswith("#")]
    remarks = []
    for order in (filled, filled[::-1]):
        for index in order:
            if not _is_remark(lines, index):
                break
            remarks.append(index)
    if not remarks:
        return lines
    log.warning(
        "%s: passed over %s", path, some_of(f"'{lines[i].strip():.40}'" for i in sorted(set(remarks)))
    )
    start = next((index for index in filled if index not in remarks), len(lines))
    end = next((index for index in reversed(filled) if index not in remarks), 0)
    return [""] * start + lines[start : end + 1]


def _is_remark(lines: list[str], index: int) -> bool:
    line = lines[index].rstrip()
    key, colon, _ = line.partition(":")
    if line[0] in " \t-\"'[]{}" or _BULLET.match(line) or class_key(key) in _WRAPPER_KEYS:
        return False
    if _ABOUT_THE_ANSWER.search(key):
        return True
    if not colon and len(line.split()) > 3 and line.endswith("."):
        return True
    # With sentences below it, `Note:` is a class.
    has_sentences_below = any(below.lstrip().startswith("-") for below in lines[index + 1 : index + 2])
    return bool(_CHAT_OPENING.match(key)) and not has_sentences_below


def _as_yaml(line: str) -> str:
    """Make Markdown's bullets YAML's, and keep YAML from reading a sentence's `#` and `:` as its own."""
    line = line.replace("\xa0", " ").expandtabs(4)
    line = _BOLD_KEY.sub(r"\1\2:", _BULLET.sub(r"\1- ", line))
    if line.lstrip().startswith("#"):
        return line
    line = _HASH_IN_SENTENCE.sub(_HASH, line)
    if match := _PLAIN_VALUE.fullmatch(line):
        return match[1] + match[2].replace(":", _COLON)
    return line


def _entries(content: object, path: Path) -> Iterator[tuple[str, object]]:
    """Yield each class's name and what is said of it, from a mapping, a list, or either under `classes:`."""
    if isinstance(content, list):
        for item in content:
            if name := _record_name(item):
                yield name, {key: value for key, value in item.items() if class_key(key) not in _NAME_KEYS}
            else:
                yield from _entries(item, path)
    elif isinstance(content, dict):
        for key, value in content.items():
            if class_key(key) not in _WRAPPER_KEYS:
                yield key, value
            elif isinstance(value, str):
                yield from _entries(list(names_in(value)), path)
            elif isinstance(value, dict) and _is_numbering(value):
                yield from _entries(list(value.values()), path)
            else:
                yield from _entries(value, path)
    elif content is not None:
        name = str(content)
        if len(name.split()) > _LONGEST_NAME_WORDS:
            raise InputError(f"{path}: '{name:.60}' is under no class; put a line such as `fire:` above it")
        yield name, None


def _record_name(item: object) -> str | None:
    """The class of a list item such as `{name: fire, description: flames}`."""
    fields = item if isinstance(item, dict) else {}
    names = [value for key, value in fields.items() if class_key(key) in _NAME_KEYS]
    return names[0] if names and isinstance(names[0], str) else None


def _is_numbering(mapping: dict[str, object]) -> bool:
    """Whether a mapping numbers names, as `0: fire` does, and describes nothing."""
    return all(
        key.isdecimal() and isinstance(value, str) and len(value.split()) < 3
        for key, value in mapping.items()
    )


def _sentences(value: object, place: str) -> list[str]:
    if isinstance(value, dict) and (not value or any(class_key(key) in _SENTENCE_KEYS for key in value)):
        lists = [_sentences(inner, place) for key, inner in value.items() if class_key(key) in _SENTENCE_KEYS]
        return [sentence for own in lists for sentence in own]
    sentences = []
    for item in value if isinstance(value, list) else [value]:
        sentence = item
        if isinstance(value, list) and isinstance(item, dict) and len(item) == 1:  # - a sign that says: exit
            ((before, after),) = item.items()
            if isinstance(after, str | None):
                sentence = f"{before}: {after or ''}"
        if sentence is None or (isinstance(sentence, str) and not sentence.strip()):
            continue
        if not isinstance(sentence, str) or not any(map(str.isalpha, sentence)):
            raise InputError(f"{place} is {value!r:.60}; give a sentence or a list of sentences")
        sentences.append(sentence.translate(_RESTORE).strip())
    return sentences
