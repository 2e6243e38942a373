"""Names for players, actions and infosets."""

from collections import Counter
from collections.abc import Iterable, Sequence


def player_names(count: int) -> tuple[str, ...]:
    return tuple(f"Player {player + 1}" for player in range(count))


def distinct(labels: Sequence[str], numbers: Iterable[int] | None = None) -> tuple[str, ...]:
    """Labels made fit to be names: an empty one becomes its number, and a repeated `A` is `A#2`.

    Args:
        numbers: one for each label; by default its place, counted from 1.
    """
    counts, names = Counter(labels), []
    for label, number in zip(labels, numbers or range(1, len(labels) + 1), strict=True):
        name = label
        if not label or counts[label] > 1:
            name = f"{label}#{number}" if label else str(number)
            while name in counts:
                name += f"#{number}"
            counts[name] = 1
        names.append(name)
    return tuple(names)


def check_names(what: str, names: Sequence[str], count: int) -> None:
    if len(names) != count:
        raise ValueError(f"there are {count} {what}, but {len(names)} names for them")
    if len(set(names)) < count:
        raise ValueError(f"two {what} are named {Counter(names).most_common(1)[0][0]!r}")
