"""What `rbp` and `brp` keep beside a rule's state, and how an iteration and a review change it.

Arrays are `[action, infoset]` unless marked. Each sum weighs the iterations as the average policy
does, with the weight 1 for the latest.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxcfr.kernels.sums import largest
from jaxcfr.kernels.treeplex import maximum
from jaxcfr.kernels.xla import materialise
from jaxcfr.solvers.rules import Feedback, Rule


class PruneState(NamedTuple):
    """The state of a `PrunedRule`. Checkpoints hold its arrays in this order."""

    regrets: jax.Array  # the state of the rule inside
    active: jax.Array  # False at a pruned action, and everywhere below it
    won: jax.Array  # [infoset]: the sum of its values; in `rbp`, since the last review
    # Only `rbp` has these, since `brp` finds both afresh from the whole run.
    unclipped: jax.Array | None  # the sum of the regrets, whatever the rule does with its own
    reviewed: jax.Array | None  # the player's average at the last review


class PrunedRule(Rule):
    """A rule that neither plays the pruned actions nor sees any regret for them.

    Attributes:
        inner: the rule for the other actions.
        whole_run: True in `brp`, where a review responds to all iterations so far.
        decay: what the sums keep of their past in this iteration.
    """

    inner: Rule
    whole_run: bool
    decay: jax.Array | float = 1.0

    def init(self, zeros: jax.Array) -> PruneState:
        more = None if self.whole_run else zeros
        return PruneState(self.inner.init(zeros), zeros == 0, zeros[0], more, more)

    def update(self, state: PruneState, feedback: Feedback) -> tuple[jax.Array, PruneState]:
        active = state.active & feedback.mask
        is_visited = largest(active)
        seen = feedback._replace(values=jnp.where(active, feedback.values, feedback.expected))
        weights, regrets = self.inner.update(state.regrets, seen)
        won = state.won * self.decay + jnp.where(is_visited, feedback.expected, 0)
        unclipped = None if state.unclipped is None else state.unclipped * self.decay + seen.regrets
        # Where no weight is positive, uniform play must leave the pruned actions out too.
        allowed = jnp.where(is_visited, active, feedback.mask)
        weights = jnp.where(allowed, weights, 0)
        is_uniform = materialise(jnp.where(largest(weights) > 0, 0, jnp.ones_like(won)))
        weights = jnp.where(allowed, jnp.maximum(weights, is_uniform), 0)
        return weights, PruneState(regrets, state.active, won, unclipped, state.reviewed)

    def regrets(self, state: PruneState) -> jax.Array:
        return state.regrets


def catch_up(state: PruneState, *arrays: Any) -> PruneState:
    """Give the pruned actions the regrets that they missed, and choose which to prune next.

    Args:
        arrays: the sums of the values of a best response, over the iterations that `won` covers;
            how far below 0 a regret must be; the strategy; the player's average; and the mask.
    """
    sums, margin, strategy, average, mask = arrays
    active = state.active & mask
    # Below a pruned action the player is taken to have played that best response all along.
    won = jnp.where(largest(active), state.won, maximum(sums, strategy, mask))
    gains = jnp.where(mask, sums - won, 0)
    if state.unclipped is None:
        standing, regrets = gains, gains
        state = state._replace(won=won)
    else:
        standing = state.unclipped + jnp.where(active, 0, gains)
        regrets = state.regrets + gains
        state = state._replace(won=jnp.zeros_like(won), unclipped=standing, reviewed=average)
    # An action that comes back late starts from 0. All of the regret that it missed, given at once,
    # would throw the rule off for longer than the delay did.
    regrets = jnp.where(active, state.regrets, jnp.minimum(regrets, state.regrets.clip(0)))
    is_pruned = materialise((strategy == 0) & (standing + margin < 0))
    return state._replace(regrets=regrets, active=~is_pruned)
