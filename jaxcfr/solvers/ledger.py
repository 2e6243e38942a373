"""What pruning records of each action, and how an iteration and a review change it.

Arrays are `[action, infoset]` unless marked.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxcfr.kernels.sums import largest
from jaxcfr.kernels.treeplex import maximum
from jaxcfr.solvers.rules import Feedback, Rule


class Debts(NamedTuple):
    """What a catch-up needs. Sums run from the last review, or in `brp` from the start."""

    seen: jax.Array  # the sum of the sequence probabilities that the opponent faced
    won: jax.Array  # [infoset]: the sum of its values
    rise: jax.Array  # the most that the regret can have risen since the last review
    slack: jax.Array  # the rise that ends the action's sleep
    peak: jax.Array  # the largest rise between two reviews so far


class Ledger(NamedTuple):
    regrets: jax.Array
    awake: jax.Array  # False at an action whose values are not computed, and everywhere below it
    likely: jax.Array  # False where the opponent's pass takes this player's reach to be 0
    visited: jax.Array  # [infoset]: whether a pass needs it
    last: jax.Array  # the last iteration in which the sequence was played
    debts: Debts | None  # None if no action ever sleeps

    @property
    def bound(self) -> jax.Array:
        """The most that a sleeping action's regret can be."""
        assert self.debts is not None
        return self.debts.rise - self.debts.slack


class Drowsy(Rule):
    """Regret matching among the actions that are awake.

    Attributes:
        plus: a regret may go negative, but a gain restarts it from 0. That plays as CFR+ does.
        sleeps: whether actions can be put to sleep.
    """

    plus: bool
    sleeps: bool

    def init(self, zeros: jax.Array) -> Ledger:
        debts = Debts(zeros, zeros[0], zeros, zeros + jnp.inf, zeros) if self.sleeps else None
        return Ledger(zeros, zeros == 0, zeros == 0, zeros[0] == 0, zeros, debts)

    def update(self, state: Ledger, feedback: Feedback) -> tuple[jax.Array, Ledger]:
        awake, debts = state.awake & feedback.mask, state.debts
        regrets = self.add(state.regrets, jnp.where(awake, feedback.regrets, 0))
        if debts is not None:
            value = jnp.where(state.visited, feedback.expected, 0)
            debts = debts._replace(won=debts.won + value, rise=debts.rise - value)
        return weights(regrets, awake), state._replace(regrets=regrets, debts=debts)

    def add(self, regrets: jax.Array, gains: jax.Array) -> jax.Array:
        return (jnp.where(gains > 0, regrets.clip(0), regrets) if self.plus else regrets) + gains


def weights(regrets: jax.Array, awake: jax.Array) -> jax.Array:
    """Regret matching whose uniform fallback leaves out the sleeping actions."""
    candidates = jnp.where(awake, regrets, 0)
    return jnp.where(largest(candidates) > 0, candidates, awake)


def is_alarmed(ledger: Ledger, strategy: jax.Array) -> jax.Array:
    """Whether the next iteration would play something unlikely, or a sleeper may be due."""
    alarms = (strategy > 0) & ~ledger.likely & largest(ledger.likely)
    return (alarms if ledger.debts is None else alarms | (ledger.bound > 0)).any()


class Review(NamedTuple):
    """The scalars of one review."""

    total: bool  # best-response pruning
    count: jax.Array  # of the iterations in the sums
    scale: jax.Array  # a full interval's length over the last one's, at most 1
    caution: jax.Array


def catch_up(
    rule: Drowsy, review: Review, ledger: Ledger, values: jax.Array, mask: jax.Array
) -> Ledger:
    """Settle the sleepers' regrets, and choose each infoset's next sleepers.

    Args:
        values: those of a best response to the mean of the plans that the opponent played.
    """
    assert ledger.debts is not None
    debts, awake, sums = ledger.debts, ledger.awake & mask, review.count * values
    won = jnp.where(largest(awake), debts.won, maximum(sums, sums, mask))
    gains = jnp.where(mask, sums - won, 0)
    settled = gains if review.total else rule.add(ledger.regrets, gains)
    regrets = jnp.where(awake, ledger.regrets, settled)

    standing = gains if review.total else regrets
    peak = jnp.maximum(debts.peak, review.scale * debts.rise)
    is_best = standing >= maximum(standing, standing, mask)
    sleeps = mask & ~is_best & (standing + review.caution * peak < 0)
    kept = (debts.seen, won) if review.total else (jnp.zeros_like(gains), jnp.zeros_like(won))
    debts = Debts(*kept, jnp.zeros_like(gains), jnp.where(sleeps, -standing, jnp.inf), peak)
    return ledger._replace(regrets=regrets, awake=mask & ~sleeps, debts=debts)
