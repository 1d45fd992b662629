"""Finding which of some stores holds which of a run's streams, in whatever order they are given."""

from collections.abc import Callable, Sequence

from ..errors import InputError, some_of
from .joined import require_distinct
from .spec import JoinedSpec, Stream
from .store import Store


def matched_stores(stores: Sequence[Store], spec: JoinedSpec, origin: object) -> list[Store | None]:
    """Return each stream's store, or None where none was given. `origin` has the `spec`, for messages.

    A store's spec decides. Among streams of equal specs, its checksums do, or else its name.
    New stores take the extracted streams that are left.
    """
    require_distinct(stores)
    matched: dict[int, Store] = {}
    for store in stores:
        if store.spec is None:
            continue
        number = _stream_of(store, spec, origin)
        if number in matched:
            raise InputError(
                f"{store}: holds the stream '{spec.streams[number].name}' of {origin}, as {matched[number]} "
                "does; give one store for each stream"
            )
        matched[number] = store
    new_stores = [store for store in stores if store.spec is None]
    # Those that are named after a stream choose first.
    new_stores.sort(key=lambda store: not any(_is_named(store, stream) for stream in spec.streams))
    for store in new_stores:
        free = [number for number in spec.extracted_streams if number not in matched]
        if not free:
            raise InputError(
                f"{store}: no feature store here, and {origin} has no other stream to extract; check the path"
            )
        named = [number for number in free if _is_named(store, spec.streams[number])]
        matched[(named or free)[0]] = store
    return [matched.get(number) for number in range(len(spec.streams))]


def _stream_of(store: Store, spec: JoinedSpec, origin: object) -> int:
    assert store.spec is not None
    gaps = [store.spec.differences(own) for own in spec.specs]
    alike = [number for number, own in enumerate(gaps) if not own]
    if not alike:
        nearest = min(range(len(gaps)), key=lambda number: len(gaps[number]))
        raise InputError(
            f"{store}: holds none of the streams of {origin} (against '{spec.streams[nearest].name}', "
            f"{'; '.join(gaps[nearest])}); give stores like those that it was trained on"
        )
    if len(alike) == 1:
        return alike[0]
    signs: tuple[Callable[[Store, Stream], bool], ...] = (_has_features_of, _is_named)
    for sign in signs:
        fitting = [number for number in alike if sign(store, spec.streams[number])]
        if len(fitting) == 1:
            return fitting[0]
    names = some_of(f"'{spec.streams[number].name}'" for number in alike)
    raise InputError(
        f"{store}: could be any of the streams {names} of {origin}, which were imported alike; "
        "give its folder the name of its stream, or import the training videos into it"
    )


def _has_features_of(store: Store, stream: Stream) -> bool:
    shared = stream.checksums.keys() & store.keys()
    return any(store.entries[video_id].crc32 == stream.checksums[video_id] for video_id in shared)


def _is_named(store: Store, stream: Stream) -> bool:
    return store.path.absolute().as_posix().endswith(f"/{stream.name}")
