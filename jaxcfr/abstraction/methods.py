"""`abstract`, which gives a game buckets, and the named methods that find them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxcfr.abstraction import clustering
from jaxcfr.abstraction.abstract_games import abstract_game
from jaxcfr.abstraction.bucket_maps import lay_out_buckets
from jaxcfr.abstraction.bucket_payoffs import NoAbstractGame
from jaxcfr.abstraction.buckets import Buckets, GivenBuckets, Partition, given_partitions, possible
from jaxcfr.abstraction.numbering import NumberedBuckets, number_buckets
from jaxcfr.abstraction.refinement import lossless_partitions
from jaxcfr.compiler.layout import Layout
from jaxcfr.game import Game, hosted
from jaxcfr.host_game import HostGame
from jaxcfr.kernels.buckets import BucketMap
from jaxcfr.kernels.stages import Stage
from jaxcfr.loading import compile_game
from jaxcfr.sources import GameLike
from jaxcfr.utils import specs
from jaxcfr.utils.checks import check_count, check_flag

# Buckets in every round, or a list with an entry for each. "all" keeps every hand apart.
Count: TypeAlias = int | str | Sequence[int | str]

_MAX_BINS = _MAX_RESTARTS = 1_000
_MOST_ALONE = 1_000_000  # infosets of a player with no buckets, in an abstract game


@dataclasses.dataclass(frozen=True, repr=False)
class Method:
    """A way to find buckets, for `jaxcfr.abstract`. The functions of this package make them.

    Attributes:
        name: its spec, with every setting.
        lossless: whether its buckets keep an exact equilibrium.
    """

    name: str
    _find: Callable[[Game], Sequence[Partition | None]]
    lossless: bool = False

    def __repr__(self) -> str:
        return self.name


def abstract(
    game: GameLike,
    buckets: str | Method | GivenBuckets,
    *,
    max_histories: float | None = None,
    max_bytes: float | None = None,
) -> Game:
    """Give a game buckets, in place of any that it has.

    A solver then keeps one set of regrets for each bucket, and its rule sees the sum of the
    members' counterfactual values. With perfect recall the buckets make a smaller game,
    `game.abstract`, and the iterations visit only that. Policies still cover every infoset, and
    exploitability is that of the full game.

    Args:
        game: a compiled game, or anything that `load` takes.
        buckets: a method of `jaxcfr.abstraction` or its spec, such as `"lossless"` or
            `"strength(count=8)"`. Or a dict or function from infoset names to labels, where no
            label or None leaves an infoset alone. Or for each player one of those, an array of
            labels in the order of `game.infosets(player)`, or None for no buckets.
        max_histories: as in `load`.
        max_bytes: as in `load`, except that a spot needs no room for its own regrets.

    Returns:
        The game, whose `buckets` say what was merged.

    Raises:
        ValueError: if the method does not suit the game, or a bucket joins infosets of different
            players or with different actions, or tells apart suits that a spot merges.

    Examples:
        >>> jaxcfr.abstract("kuhn", [{"J": "weak", "Q": "weak"}, None]).buckets
        Buckets('given', counts=(5, 6))
    """
    method = _method(buckets)
    game = compile_game(game, max_histories, max_bytes, with_state=False).on_host()
    outline, sizes = game.outline, [own.counts[0] for own in game.outline.players]
    numbered = [number_buckets(game, p, x) if x else None for p, x in enumerate(method._find(game))]
    maps = [lay_out_buckets(game, p, x) if x else None for p, x in enumerate(numbered)]
    counts = [len(own.width) if own else size for own, size in zip(numbered, sizes, strict=True)]
    try:
        everyone, all_maps = _for_everyone(game, numbered, maps)
        smaller, obstacle = abstract_game(outline, everyone), ""
        numbered, maps = [*everyone], [*all_maps]
    except NoAbstractGame as error:
        smaller, obstacle = None, str(error)

    first, *later = game.stages
    players = (
        dataclasses.replace(x, bucket_map=m) for x, m in zip(first.players, maps, strict=True)
    )
    layout = Layout((Stage(tuple(players), first.deal), *later), game.numberings)
    # Buckets that join nothing lose nothing, so a slow run must not be blamed on them.
    is_lossless = method.lossless or counts == sizes
    found = Buckets(method.name, tuple(counts), is_lossless, obstacle, outline.players, numbered)
    indexes = [
        x.index_in(own) if x else None for x, own in zip(numbered, game.numberings, strict=True)
    ]
    return hosted(HostGame(outline, layout, game.file, found, indexes, smaller))


def _for_everyone(
    game: Game, numbered: list[NumberedBuckets | None], maps: list[BucketMap | None]
) -> tuple[list[NumberedBuckets], list[BucketMap]]:
    """The buckets and their maps, with one for each infoset of a player who was given none."""
    if not any(maps):
        raise NoAbstractGame("they join nothing")
    found = []
    for player, (own, laid_out) in enumerate(zip(numbered, maps, strict=True)):
        if own is None:
            held = possible(game.outline.players[player])
            if len(game.stages) > 1 or held.size > _MOST_ALONE:
                raise NoAbstractGame(f"player {player} has none, and very many infosets")
            alone = Partition.by_infoset(np.arange(held.size).reshape(held.shape))
            laid_out = lay_out_buckets(game, player, own := number_buckets(game, player, alone))
            laid_out = laid_out and dataclasses.replace(laid_out, digest=None)
        if laid_out is None:
            raise NoAbstractGame(f"no choice of player {player}'s matters")
        found.append((own, laid_out))
    return [own for own, _ in found], [laid_out for _, laid_out in found]


def lossless() -> Method:
    """Merge only infosets that no strategy gains by telling apart. It suits any game.

    A bucket's members follow one action of one bucket, and whatever is played, their action values
    are in fixed proportion: v(I, a) = c * v(J, a) for every action a, with c > 0. An equilibrium
    with these buckets is one of the full game.

    Returns:
        The method, for `jaxcfr.abstract`.

    References:
        Gilpin and Sandholm, JACM 2007 (GameShrink). That works on the tree of deals, where this
        tests the values themselves, and so needs to know nothing of cards.

    Examples:
        >>> jaxcfr.abstract("leduc", jaxcfr.abstraction.lossless()).buckets.counts
        (144, 144)
    """
    return Method("lossless", lossless_partitions, lossless=True)


def strength(
    count: Count = 8, *, perfect_recall: bool = True, seed: int = 0, restarts: int = 4
) -> Method:
    """Cluster each round's hands of a card game by expected strength, P(win) + P(tie) / 2.

    Pairs of a board and a hand are clustered by k-means, weighted by their probability. A bucket
    spans boards, but never lines of betting.

    Args:
        count: the most buckets in a round, or a list with an entry for each round; `"all"` keeps
            every hand apart. With perfect recall, it is the most that each bucket of the round
            before is split into.
        perfect_recall: whether a player remembers their earlier buckets, as CFR's proof needs.
        seed: of the k-means++ starts.
        restarts: the runs of k-means, of which the best is kept.

    Returns:
        The method, for `jaxcfr.abstract`.

    References:
        Johanson, Burch, Valenzano and Bowling, AAMAS 2013.

    Examples:
        >>> method = jaxcfr.abstraction.strength(2, perfect_recall=False)
        >>> jaxcfr.abstract("leduc", method).buckets.counts
        (36, 36)
    """
    return _lossy("strength", clustering.by_strength, count, perfect_recall, seed, restarts)


def histogram(
    count: Count = 8,
    *,
    perfect_recall: bool = True,
    seed: int = 0,
    restarts: int = 4,
    bins: int = 50,
) -> Method:
    """Cluster each round's hands by their histograms of final strength, which tells draws apart.

    The earth mover's distance between two is the bins' width times sum_j |CDF_x(j) - CDF_y(j)|.

    Args:
        count: the most buckets in a round, as in `strength`.
        perfect_recall: whether a player remembers their earlier buckets.
        seed: of the k-means++ starts.
        restarts: the runs of k-means, of which the best is kept.
        bins: how many a histogram has.

    Returns:
        The method, for `jaxcfr.abstract`.

    References:
        Johanson, Burch, Valenzano and Bowling, AAMAS 2013.

    Examples:
        >>> jaxcfr.abstract("leduc", jaxcfr.abstraction.histogram(["all", 1])).buckets.counts
        (108, 108)
    """
    bins = check_count("bins", bins, 2, _MAX_BINS)
    describe = functools.partial(clustering.by_histogram, bins)
    return _lossy("histogram", describe, count, perfect_recall, seed, restarts, bins=bins)


def potential(
    count: Count = 8, *, perfect_recall: bool = True, seed: int = 0, restarts: int = 4
) -> Method:
    """Cluster each round's hands by their histograms over the next round's clusters.

    The last round goes first. The distance is the earth mover's, where moving mass between two
    clusters costs the distance between their centres. Two or more rounds before the end, mass is
    matched greedily, which bounds that distance from above.

    Args:
        count: the most buckets in a round, as in `strength`.
        perfect_recall: whether a player remembers their earlier buckets.
        seed: of the k-means++ starts.
        restarts: the runs of k-means, of which the best is kept.

    Returns:
        The method, for `jaxcfr.abstract`.

    References:
        Ganzfried and Sandholm, AAAI 2014.

    Examples:
        >>> jaxcfr.abstract("leduc", jaxcfr.abstraction.potential(2)).buckets.perfect_recall
        True
    """
    return _lossy("potential", clustering.by_potential, count, perfect_recall, seed, restarts)


METHODS: dict[str, Callable[..., Method]] = {
    method.__name__: method for method in (lossless, strength, histogram, potential)
}


def as_method(spec: str) -> Method:
    """The method for a spec such as `"strength(count=8)"`."""
    name, arguments = specs.parse(spec)
    if name.lower() not in METHODS:
        raise specs.unknown("method of bucketing", name, METHODS)
    return specs.call(name, METHODS[name.lower()], arguments)


def _method(buckets: Any) -> Method:
    """Whatever `abstract` takes as its buckets, as a method."""
    if isinstance(buckets, str):
        return as_method(buckets)
    if any(buckets is factory for factory in METHODS.values()):
        buckets = buckets()  # it would otherwise pass for a function of names
    if isinstance(buckets, Method):
        return buckets
    return Method("given", lambda game: given_partitions(game.outline, buckets))


def _lossy(
    name: str, describe: Any, count: Any, recall: bool, seed: int, restarts: int, **more: int
) -> Method:
    """Check the settings of a method that clusters, and spell them all out in its name."""
    check_flag("perfect_recall", recall)
    seed = check_count("seed", seed, 0)
    restarts = check_count("restarts", restarts, 1, _MAX_RESTARTS)
    listed = isinstance(count, list | tuple)
    given = count if listed else [count]
    counts = [None if str(x) == "all" else check_count("count", x, 1) for x in given]
    shown = ", ".join(str(x or "all") for x in counts)
    settings = {"perfect_recall": str(recall).lower(), "seed": seed, "restarts": restarts, **more}
    rest = "".join(f", {key}={value}" for key, value in settings.items())

    def find(game: Game) -> list[Partition]:
        wanted = counts if listed else counts[0]
        return clustering.lossy_partitions(game.outline, describe, wanted, recall, restarts, seed)

    return Method(f"{name}(count={f'[{shown}]' if listed else shown}{rest})", find)
