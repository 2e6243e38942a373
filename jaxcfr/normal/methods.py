"""The methods that look for some equilibria in floats, and the way from those to fractions."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from jaxcfr.normal.homotopy import Landscape
from jaxcfr.normal.payoffs import TOLERANCE, action_values, is_nash
from jaxcfr.normal.programs import minimax
from jaxcfr.normal.results import Equilibrium, verified
from jaxcfr.normal.scaling import Floats, Scaled, Whole
from jaxcfr.normal.tableaux import narrowed, tableaux_at

_EXACT_CELLS = 40_000  # fractions are not sought in a larger game,
_EXACT_SUPPORT = 60  # nor for a larger support
_DENOMINATOR = 10_000  # the largest that is guessed, for three or more players
_FIRST_PIVOTS = 2**5
_MAX_PIVOTS = 2**20
_PATHS = 20
_GUESSES = 48  # starts for Newton's method; fewer in a game of over `_GUESS_CELLS` payoffs
_GUESS_CELLS = 1_000
_DESCENTS = 10
_SAME = 1e-4


def by_supports(scaled: Scaled) -> list[Equilibrium]:
    import jax

    from jaxcfr.normal.supports import support_enumeration

    with jax.enable_x64(True):
        rows, columns, mask = jax.device_get(support_enumeration(*scaled.unit))
    found = _settled(scaled, zip(rows[mask], columns[mask], strict=True))
    # In a degenerate game, the exact solution on some supports may be that of smaller ones.
    return list({np.concatenate(one.strategies).tobytes(): one for one in found}.values())


def by_lemke_howson(scaled: Scaled, label: int | None) -> list[Equilibrium]:
    """Path lengths vary widely, so with no label given, long paths are left for other labels."""
    import jax

    from jaxcfr.normal.pivoting import lemke_howson

    def ends() -> Iterator[Sequence[Floats]]:
        tables, count = jax.device_put(list(scaled.unit)), sum(scaled.game.shape)
        # Each budget gets the same share of the time, as in Luby's restarts.
        turns = (
            (t % count, _FIRST_PIVOTS * ((t + 1) & ~t)) for t in range(_MAX_PIVOTS // _FIRST_PIVOTS)
        )
        for start, pivots in turns if label is None else [(label, _MAX_PIVOTS)]:
            row, column, found = jax.device_get(lemke_howson(*tables, start, pivots))
            if found:
                yield row, column

    with jax.enable_x64(True):
        return list(itertools.islice(_settled(scaled, ends()), 1))


def by_linear_program(scaled: Scaled) -> list[Equilibrium]:
    if (matrix := scaled.zero_sum) is None:
        raise ValueError(
            f"the method linear-program needs opposed payoffs, and {scaled.game.name} is not "
            "zero-sum: use the method lemke-howson"
        )
    return list(_settled(scaled, [minimax(matrix)]))


def by_homotopy(scaled: Scaled, seed: int, known: list[Equilibrium]) -> list[Equilibrium]:
    """The end of a path of logit responses, and whatever Newton's method reaches from guesses."""
    landscape, random = Landscape(scaled.unit), np.random.default_rng(seed)
    size = sum(scaled.game.shape)
    paths = (landscape.path(random.normal(0, 0.1, size)) for _ in range(_PATHS))
    first = itertools.islice(_polished(scaled, landscape, itertools.chain(*paths)), 1)
    count = min(_GUESSES, _GUESSES * _GUESS_CELLS // scaled.unit.size)
    guesses = (landscape.normalised(random.exponential(size=size) ** 2) for _ in range(count))
    found: list[Equilibrium] = []
    for new in itertools.chain(first, _polished(scaled, landscape, guesses)):
        if not new.is_pure and not any(_alike(scaled, new, old) for old in known + found):
            found.append(new)
    return known + sorted(found, key=lambda new: (sum(map(len, new.supports)), new.supports))


def by_descent(scaled: Scaled, seed: int) -> list[Equilibrium]:
    from jaxcfr.normal.descent import exploitability_descent

    runs = (exploitability_descent(scaled.unit, seed=seed + run) for run in range(_DESCENTS))
    ends = (np.concatenate(run.strategies) for run in runs)
    return list(itertools.islice(_polished(scaled, Landscape(scaled.unit), ends), 1))


def _polished(
    scaled: Scaled, landscape: Landscape, profiles: Iterable[Floats]
) -> Iterator[Equilibrium]:
    ends = map(landscape.polished, profiles)
    return _settled(scaled, (landscape.split(end) for end in ends if end is not None))


def _alike(scaled: Scaled, one: Equilibrium, other: Equilibrium) -> bool:
    """Whether two equilibria are one, or lie in one stretch of equilibria on the same supports."""
    pairs = list(zip(one, other, strict=True))
    if all(np.abs(a - b).max() < _SAME for a, b in pairs):
        return True
    between = [(a + b) / 2 for a, b in pairs]
    return one.supports == other.supports and bool(is_nash(scaled.unit, between))


def _settled(scaled: Scaled, candidates: Iterable[Sequence[Floats]]) -> Iterator[Equilibrium]:
    """The candidates that pass verification, in fractions where those can be recovered."""
    game = scaled.game
    for weights in candidates:
        strategies = [own / own.sum() for own in weights]
        if not (rounded := verified(scaled, [own[None] for own in strategies])):
            continue
        is_small = max(map(np.count_nonzero, strategies)) <= _EXACT_SUPPORT
        if is_small and game.payoffs[0].size <= _EXACT_CELLS and scaled.is_rational:
            recover = _vertex if game.num_players == 2 else _nearest_fractions
            whole = [recover(scaled, strategies, p)[None] for p in range(game.num_players)]
            if all(own.any() for own in whole) and (exact := verified(scaled, whole)):
                yield exact[0]
                continue
        yield rounded[0]


def _vertex(scaled: Scaled, strategies: Sequence[Floats], player: int) -> Whole:
    """Whole weights on a player's support that make the other's best replies exactly equal."""
    values = action_values(scaled.unit, strategies, 1 - player)
    tight, used = values >= values.max() - TOLERANCE, strategies[player] > TOLERANCE
    matrix = np.moveaxis(scaled.whole[1 - player], player, 1)[np.ix_(tight, used)]
    zero = np.repeat([False, True], [used.sum(), tight.sum()])[:, None]
    weights = np.zeros(len(used), object)
    weights[used] = tableaux_at(narrowed(matrix + 1), zero).coordinates()[0].tolist()
    return weights


def _nearest_fractions(_: Scaled, strategies: Sequence[Floats], player: int) -> Whole:
    shares = [Fraction(share).limit_denominator(_DENOMINATOR) for share in strategies[player]]
    common = math.lcm(*(share.denominator for share in shares))
    return np.array([int(share * common) for share in shares], object)
