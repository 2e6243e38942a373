"""`match`: seat two policies in every way, and compare them exactly and by simulation.

A *round* is one hand with the first policy in each seat, and is one sample to the statistics. The
host prepares a `Seating` for each seat, `play_hands` plays a batch of hands with it on the device,
and only the running moments of the results are kept.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.compiler.decisions import Floats
from jaxcfr.compiler.history_rules import CompiledRules, History, at
from jaxcfr.compiler.states import CHANCE, TERMINAL
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.lanewise import each
from jaxcfr.kernels.sums import Data, take
from jaxcfr.kernels.xla import BRIEF, SHORT_LANES, materialise
from jaxcfr.loading import load
from jaxcfr.matches.aivat import Gains, exact_lead, gains, lead
from jaxcfr.matches.estimates import Match, running_moments
from jaxcfr.policy import Policy, in_one_game
from jaxcfr.runner.policies import PolicySource, given_policy
from jaxcfr.sampling.draws import choose
from jaxcfr.sources import GameLike
from jaxcfr.utils.checks import check_count, check_flag, check_probability
from jaxcfr.utils.display import progress

_KNOWN_SIDES = ("a", "b", "both")
_ROUNDING = 1e-12  # as a share of the largest payoff
# A batch has few enough hands for the probabilities of their moves to stay in the cache.
_MOST_HANDS, _MOST_PROBABILITIES = 2**13, 2**19
_BRIEF_BATCHES = 16  # so few are played in less time than optimising their program would take


def match(
    game: GameLike,
    a: PolicySource,
    b: PolicySource,
    hands: int = 100_000,
    *,
    seed: int = 0,
    duplicate: bool = True,
    aivat: str | None = None,
    model: PolicySource | None = None,
    confidence: float = 0.95,
) -> Match:
    """Play `a` in each seat in turn, against `b` in all the others.

    A hand's result is a's lead: its payoff less the mean payoff at the table. In a zero-sum game
    that is its payoff. AIVAT lowers the variance and keeps the mean. With H an estimate of the lead
    after a move, it adds at every move of chance or of a known side

        sum over moves m of P(m) H(m) - H(the move that was made)

    Args:
        game: a compiled game, or anything that `load` takes.
        a: a policy for all seats in any form, a result, a file's path, or `"uniform"`.
        b: the same for the other side.
        hands: how many to simulate, rounded up to as many in each seat.
        seed: decides the deals and the players' random choices.
        duplicate: whether every seat gets the same deals.
        aivat: whose strategy AIVAT may use: `"a"`, `"b"` or `"both"`. By default it is not used.
        model: how AIVAT expects the other side to play (b, where both are known). By default it is
            the known policy, or b itself where both are. A poor model adds variance, but no bias.
        confidence: that of the result's interval.

    Returns:
        The exact lead, and the simulated one with its statistics.

    Raises:
        ValueError: if an option is out of range, the game has one player, or a policy is for
            another game.

    References:
        Burch, Schmid, Moravcik, Morrill and Bowling, AAAI 2018, for AIVAT.

    Examples:
        >>> best = jaxcfr.solve("kuhn", "cfr+", iterations=100)
        >>> played = jaxcfr.match("kuhn", best, "uniform", hands=20_000)
        >>> played.significant, abs(played.mean - played.exact) < 4 * played.standard_error
        (True, True)
    """
    check_options(hands, seed, duplicate, aivat, confidence)
    if model is not None and aivat is None:
        raise ValueError("a model is for AIVAT: say whose strategy is known with aivat (--aivat)")
    game = load(game).on_host()
    if game.num_players < 2:
        raise ValueError(f"a match needs two players or more, and {game.name} has one")
    given = [_policy(game, "a", a), _policy(game, "b", b)]
    given.append(given[aivat != "a"] if model is None else _policy(game, "the model", model))
    game, given = in_one_game(game, given)
    sides = [_with_locks(game, policy) for policy in given]
    if aivat and not game.outline.is_constant_sum and game.hands(0):
        # AIVAT then needs a value for each history, so the game is expanded over pairs of hands.
        positions = [decisions.flat_position for decisions in game.outline.players]
        sides = [[x.ravel()[i] for x, i in zip(side, positions, strict=True)] for side in sides]
        game = game.with_payoffs(game.payoffs)

    seats = game.num_players
    rounds = max(math.ceil(hands / seats), 2)
    with jax.enable_x64(True):
        by_seat, seatings = zip(*(_seat(game, s, sides, aivat) for s in range(seats)), strict=True)
        # For each seat's lead, then a round's mean lead, and then AIVAT's estimate of that:
        means, variances = running_moments(_rounds(game, seatings, rounds, int(seed), duplicate))
    exact, scale = sum(by_seat) / seats, float(game.outline.payoff_sizes.max(initial=0))
    rounding = _ROUNDING * scale
    # If every round gave the same result and that is not the exact lead, the match was too short to
    # see the variance. It is then taken as if one more round had been the largest payoff away.
    unseen = (variances <= rounding**2) & (abs(means - [*by_seat, exact, exact]) > rounding)
    variances = np.where(unseen, scale**2 / rounds, variances)
    deviations = {"plain": math.sqrt(variances[:seats].mean())}
    if duplicate:
        deviations["duplicate"] = math.sqrt(seats * variances[-2])
    if aivat:
        deviations["aivat"] = math.sqrt(seats * variances[-1])
    return Match(
        mean=float(means[-1]),
        deviation=math.sqrt(seats * variances[-1]),
        hands=rounds * seats,
        confidence=confidence,
        group=seats,
        rounding=rounding,
        exact=exact,
        by_seat=by_seat,
        deviations=deviations,
    )


def check_options(hands: Any, seed: Any, duplicate: Any, aivat: Any, confidence: Any) -> None:
    """Refuse bad options before the game is built."""
    check_count("hands", hands, 1)
    check_count("seed", seed, 0)
    check_flag("duplicate", duplicate)
    check_probability("confidence", confidence)
    if aivat is not None and aivat not in _KNOWN_SIDES:
        raise ValueError(f"aivat says whose strategy is known: a, b or both, not {aivat!r}")


def _policy(game: Game, name: str, source: PolicySource) -> Policy:
    try:
        return given_policy(game, source)
    except ValueError as error:
        raise ValueError(f"{name} cannot play {game.name}: {error}") from None


def _with_locks(game: Game, policy: Policy) -> list[Any]:
    """Each player's probabilities as they are really played, with any locks in their place."""
    arrays: list[Any] = list(policy.probabilities)
    for player, decisions in enumerate(game.outline.players):
        if any(stage.players[player].locks is not None for stage in game.stages):
            arrays[player] = decisions.normalise(arrays[player])
    return arrays


def _seat(
    game: Game, seat: int, sides: list[list[Any]], aivat: str | None
) -> tuple[float, Seating]:
    """The exact lead of `a` in one seat, and what a simulation of that needs."""

    def seated(first: list[Any], others: list[Any]) -> list[Any]:
        return [*others[:seat], first[seat], *others[seat + 1 :]]

    a, b, model = sides
    profile, tables = seated(a, b), None
    if aivat == "b":
        tables = gains(game, seat, seated(model, b), [seat], None)
    elif aivat:
        others = [other for other in range(game.num_players) if other != seat]
        tables = gains(game, seat, seated(a, model), others, profile if aivat == "both" else None)
    starts = np.cumsum([0, *(array.size for array in profile[:-1])])
    seating = Seating(seat, np.concatenate(profile, axis=None), starts, tables)
    return exact_lead(game, profile, seat), jax.device_put(seating)


def _rounds(
    game: Game, seatings: tuple[Seating, ...], rounds: int, seed: int, duplicate: bool
) -> Iterator[Floats]:
    """Simulate batches of rounds, as `[seat + 2, round]`.

    The rows are the lead in each seat, its mean over the seats, and AIVAT's estimate of that mean.
    """
    rules = jax.device_put(game.with_history_rules().history_rules)
    moves, random = max(rules.num_actions, rules.num_outcomes), np.random.default_rng(seed)
    lanes = max(min(_MOST_PROBABILITIES // moves, _MOST_HANDS), 1)
    play = _PLAY_BRIEFLY if len(seatings) * rounds <= _BRIEF_BATCHES * lanes else _PLAY
    with progress(description := f"Playing {game.name}") as update:
        for done in range(0, rounds, lanes):
            update(description, done / rounds)
            cards, choices = random.integers(2**64, size=(2, len(seatings)), dtype=np.uint64)
            played = [
                play(rules, seating, cards[0 if duplicate else seat], choices[seat], lanes)
                for seat, seating in enumerate(seatings)
            ]
            results = np.stack(played)[..., : rounds - done]
            yield np.vstack([results[:, 0], results.mean(axis=0)])


class Seating(NamedTuple):
    """How everyone plays when policy `a` is in one seat."""

    seat: Any
    policy: Data  # the players' flattened arrays, end to end, with any locks applied
    starts: Data  # [player]: where each begins
    gains: Gains | None


class _Hands(NamedTuple):
    """A batch of hands in play, as the last axis of each array."""

    states: History
    mover: jax.Array
    gained: jax.Array  # the sum of AIVAT's gains so far


def _uniform(seed: jax.Array, places: jax.Array) -> jax.Array:
    """Numbers in [0, 1) at places in SplitMix64's stream. Threefry would take most of the time."""
    word = seed + places * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> 27)) * np.uint64(0x94D049BB133111EB)
    return materialise(((word ^ (word >> 31)) >> 11).astype("int64") * 2.0**-53)


def play_hands(
    rules: CompiledRules, seating: Seating, cards: jax.Array, choices: jax.Array, lanes: int
) -> jax.Array:
    """Play a batch of hands to their ends, side by side. It needs 64-bit types to be enabled.

    Args:
        rules: the game.
        seating: how everyone plays.
        cards: 64 bits that seed chance. A hand's n-th draw is the same whatever was played before
            it, so seatings with equal bits get duplicate deals.
        choices: 64 bits that seed the players' choices.
        lanes: how many hands.

    Returns:
        `[2, hand]`: the seat's lead, and AIVAT's estimate of it, or else the lead again.
    """
    gains, dtype = seating.gains, seating.policy.dtype

    def draws(seed: jax.Array, count: jax.Array) -> jax.Array:
        return _uniform(seed, count * lanes + jnp.arange(lanes, dtype="uint64"))

    def moved(hands: _Hands, moving: jax.Array, children: History, gained: Any) -> _Hands:
        states = materialise(jax.tree.map(lambda *x: jnp.where(moving, *x), children, hands.states))
        gained = hands.gained + jnp.where(moving, gained, 0)
        return _Hands(states, materialise(each(rules.player)(states)), gained)

    def act(carry: tuple[_Hands, jax.Array]) -> tuple[_Hands, jax.Array]:
        hands, count = carry
        own = materialise(each(rules.positions)(hands.states))
        positions = own + at(seating.starts, hands.mover)
        strategy = jnp.where(own > 0, take(jnp.asarray(seating.policy), positions), 0)
        action = choose(materialise(strategy), draws(choices, count))
        children, gained = each(rules.child)(hands.states, action), jnp.zeros((), dtype)
        if gains is not None and gains.by_node is not None:
            gained = at(gains.by_node, children.node)
        elif gains is not None and gains.by_sequence is not None:
            gained = at(gains.by_sequence, jnp.take_along_axis(positions, action[None], axis=0)[0])
        return moved(hands, hands.mover >= 0, children, gained), count + 1

    def deal(hands: _Hands, count: jax.Array) -> _Hands:
        outcomes = materialise(each(rules.chance)(hands.states))
        children = each(rules.chance_child)(hands.states, choose(outcomes, draws(cards, count)))
        return moved(hands, hands.mover == CHANCE, children, 0.0)

    def street(carry: tuple[_Hands, jax.Array, jax.Array]) -> tuple[_Hands, jax.Array, jax.Array]:
        # All hands wait for chance together, so the n-th street is the n-th draw of every hand.
        hands, dealt, acted = carry
        if rules.num_outcomes:
            hands = lax.cond((hands.mover == CHANCE).any(), deal, lambda h, _: h, hands, dealt)
        hands, acted = lax.while_loop(lambda c: (c[0].mover >= 0).any(), act, (hands, acted))
        return hands, dealt + 1, acted

    counts = jnp.arange(rules.deal_draws, dtype="uint64")
    roots = materialise(each(rules.dealt)(draws(cards, counts[:, None])))
    first = _Hands(roots, each(rules.player)(roots), jnp.zeros(lanes, dtype))
    start = first, jnp.uint64(rules.deal_draws), jnp.uint64(0)
    last = lax.while_loop(lambda c: (c[0].mover != TERMINAL).any(), street, start)[0]
    won = lead(materialise(each(rules.payoffs)(last.states)), seating.seat)
    return jnp.stack([won, won if gains is None else gains.base + last.gained])


_PLAY = jit(play_hands, static_argnames="lanes", compiler_options=SHORT_LANES)
_PLAY_BRIEFLY = jit(play_hands, static_argnames="lanes", compiler_options=BRIEF)
