"""What pruning records of each action, and how an iteration and a review change it.

Arrays are `[action, infoset]` unless marked.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcfr.kernels.sums import largest, materialise
from jaxcfr.kernels.treeplex import maximum
from jaxcfr.solvers.rules import Feedback, Rule


class Debts(NamedTuple):
    """What the watch on sleeping actions and their catch-up need."""

    reach: jax.Array  # [infoset]: the others' reach, summed since the last review
    won: jax.Array  # [infoset]: its values, likewise
    most: jax.Array  # the largest payoff after the action
    slack: jax.Array  # the rise that ends the action's sleep
    peak: jax.Array  # the largest rise between two reviews so far
    earlier: tuple[jax.Array, jax.Array] | None  # in `brp`: all `seen` and `won` before the last

    @property
    def rise(self) -> jax.Array:
        """The most that each regret can have risen since the last review."""
        return self.reach * self.most - self.won


class Ledger(NamedTuple):
    regrets: jax.Array
    awake: jax.Array  # False at an action whose values are not computed, and everywhere below it
    likely: jax.Array  # False where the others' passes take this player's reach to be 0
    visited: jax.Array  # [infoset]: whether a pass needs it
    seen: jax.Array  # the sequence probabilities that the next player faced since the last review
    last: jax.Array  # the iteration of the last review at which `seen` was not 0
    settled: jax.Array  # the learner's average at the last review
    debts: Debts | None  # None if no action ever sleeps

    def lean(self) -> "Ledger":
        """Without the arrays that only a review reads."""
        none: Any = None
        debts = self.debts and self.debts._replace(peak=none, earlier=none)
        return self._replace(last=none, settled=none, debts=debts)


def changing(ledger: Ledger) -> tuple[Any, ...]:
    """The arrays that change between reviews."""
    return ledger.regrets, ledger.seen, ledger.debts and ledger.debts[:2]


def with_changes(ledger: Ledger, changes: tuple[Any, ...]) -> Ledger:
    regrets, seen, sums = changes
    debts = ledger.debts and ledger.debts._replace(reach=sums[0], won=sums[1])
    return ledger._replace(regrets=regrets, seen=seen, debts=debts)


class Drowsy(Rule):
    """Regret matching among the actions that are awake.

    Attributes:
        plus: a regret may go negative, but a gain restarts it from 0. That plays as CFR+ does.
        pruning: `partial`, where no action sleeps, `regret` or `response`.
    """

    plus: bool
    pruning: str

    keeps_regrets = True

    @property
    def sleeps(self) -> bool:
        return self.pruning != "partial"

    def init(self, zeros: jax.Array) -> Ledger:
        earlier = (zeros, zeros[0]) if self.pruning == "response" else None
        debts = Debts(zeros[0], zeros[0], zeros, zeros + jnp.inf, zeros, earlier)
        flags = zeros == 0, zeros == 0, zeros[0] == 0
        return Ledger(zeros, *flags, zeros, zeros, zeros, debts if self.sleeps else None)

    def update(self, state: Ledger, feedback: Feedback) -> tuple[jax.Array, Ledger]:
        awake, debts = state.awake & feedback.mask, state.debts
        regrets = self.add(state.regrets, jnp.where(awake, feedback.regrets, 0))
        if debts is not None:
            debts = debts._replace(won=debts.won + jnp.where(largest(awake), feedback.expected, 0))
        return weights(regrets, awake), state._replace(regrets=regrets, debts=debts)

    def add(self, regrets: jax.Array, gains: jax.Array) -> jax.Array:
        return (jnp.where(gains > 0, regrets.clip(0), regrets) if self.plus else regrets) + gains


def weights(regrets: jax.Array, awake: jax.Array) -> jax.Array:
    """Regret matching whose uniform fallback leaves out the sleeping actions."""
    candidates = jnp.where(awake, regrets, 0)
    return jnp.where(largest(candidates) > 0, candidates, awake)


def is_alarmed(ledger: Ledger, strategy: jax.Array, mask: jax.Array) -> jax.Array:
    """Whether the next iteration would play something unlikely, or a sleeper may be due."""
    alarms = (strategy > 0) & ~ledger.likely & largest(ledger.likely & mask)
    if ledger.debts is not None:
        alarms |= ledger.debts.rise > ledger.debts.slack
    return largest(alarms).any()


def to_answer(ledger: Ledger) -> jax.Array:
    """The sum of the sequence probabilities that the opponent's catch-up responds to."""
    earlier = ledger.debts and ledger.debts.earlier
    return ledger.seen + earlier[0] if earlier else ledger.seen


class Review(NamedTuple):
    """The scalars of one review."""

    iterations: jax.Array  # how many the catch-up covers
    scale: jax.Array  # a full interval's length over the last one's, at most 1
    caution: jax.Array


def catch_up(
    rule: Drowsy,
    review: Review,
    ledger: Ledger,
    values: jax.Array,
    most: jax.Array,
    mask: jax.Array,
) -> Ledger:
    """Settle the sleepers' regrets, and choose each infoset's next sleepers.

    Args:
        values: those of a best response to the mean of the plans that the opponent played.
    """
    assert ledger.debts is not None
    debts, awake, sums = ledger.debts, ledger.awake & mask, review.iterations * values
    won = debts.won + debts.earlier[1] if debts.earlier else debts.won
    won = jnp.where(largest(awake), won, maximum(sums, sums, mask))
    gains = jnp.where(mask, sums - won, 0)
    settled = gains if debts.earlier else rule.add(ledger.regrets, gains)
    regrets = jnp.where(awake, ledger.regrets, settled)

    # Copies could round apart, so that no action was best, or one slept with nothing to wake it.
    standing = materialise(gains if debts.earlier else regrets)
    peak = jnp.maximum(debts.peak, review.scale * debts._replace(most=most).rise)
    is_best = standing >= maximum(standing, standing, mask)
    sleeps = materialise(mask & ~is_best & (standing + review.caution * peak < 0))
    slack, zeros = jnp.where(sleeps, -standing, jnp.inf), jnp.zeros_like(won)
    most = jnp.broadcast_to(most, slack.shape)
    debts = Debts(zeros, zeros, most, slack, peak, debts.earlier and (to_answer(ledger), won))
    return ledger._replace(regrets=regrets, awake=mask & ~sleeps, debts=debts)
