"""The policy of a run with no tree, which is looked up by state."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.compiler.array_batches import BatchedRules, Leaves, take_states
from jaxcfr.compiler.array_rules import ArrayRules, ArrayState, CheckedRules
from jaxcfr.compiler.decisions import Floats
from jaxcfr.compiler.histories import runs
from jaxcfr.compiler.states import TERMINAL
from jaxcfr.game import Game
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.lanewise import each
from jaxcfr.kernels.pytrees import register_host_arrays
from jaxcfr.kernels.sums import Data, take
from jaxcfr.policy import Policy
from jaxcfr.sampling.draws import draw, mix
from jaxcfr.sampling.infoset_index import InfosetIndex, information, infoset_keys, read_keys
from jaxcfr.sampling.infoset_table import InfosetRows, TableSnapshot
from jaxcfr.sampling.sampler import (
    Accumulators,
    SampledNodes,
    Sampler,
    SamplingScheme,
    normalise_legal,
)

_BATCHES, _GAMES_PER_BATCH = 32, 512
_NAMED_AT_ONCE = 4096


class SampledInfoset(NamedTuple):
    """One infoset of a `SampledPolicy`.

    Attributes:
        player: who moves there.
        infoset: its name from `rules.infoset_name`, or the state's `repr` if nothing is hidden.
        visits: how many steps have learned there.
        probabilities: action -> probability.
    """

    player: int
    infoset: str
    visits: int
    probabilities: dict[str, float]


@register_host_arrays
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SampledPolicy:
    """Probabilities at the infosets that sampling has met, and uniform play at all others.

    It is the policy of a run with no tree, and a pytree. Its length is the number of infosets that
    it holds. Its keys are the bytes that the rules give. Where their types follow JAX's precision,
    ask with the one that the run had: `at` uses float64, as `solve` does.

    Attributes:
        rules: the game.
        index: finds an infoset's row by its key. Row 0 stands for all that have none.
        weights: `[row, action]`: in proportion to the probabilities, or all 0 for uniform play.
        legal: `[row, action]`: the mask of legal actions.
        visits: `[row]`: how many steps have learned there.

    Examples:
        >>> run = jaxcfr.solve("goofspiel(cards=3)", "mccfr-outcome", iterations=5, tree=False)
        >>> first = next(run.policy.infosets())
        >>> first.player, first.visits, len(first.probabilities)
        (0, 5, 3)
    """

    rules: ArrayRules
    index: InfosetIndex
    weights: Data
    legal: Data
    visits: Data

    def __len__(self) -> int:
        return int(self.index.size) - 1

    def probabilities(self, state: ArrayState) -> jax.Array:
        """Look up how the mover plays at a state. It works under `jit` and `vmap`.

        Args:
            state: one state of the rules, where a player moves.

        Returns:
            `[action]`: the probabilities, 0 where illegal.

        Raises:
            ValueError: if JAX's precision gives the keys another size than they had in the run.
        """
        like = jax.eval_shape(CheckedRules(self.rules).initial)
        states = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype)[..., None], state, like)
        probabilities: jax.Array = _strategies(self, states)[:, 0]
        return probabilities

    def at(self, state: ArrayState) -> dict[str, float]:
        """Look up how the mover plays at a state, by name and on the host.

        Args:
            state: one state of the rules.

        Returns:
            Action -> probability, for the legal actions.

        Raises:
            ValueError: if no player moves there.
        """
        with jax.enable_x64(True):
            if (mover := int(self.rules.player(state))) < 0:
                raise ValueError(f"no player moves at this state: player(state) is {mover}")
            probabilities = np.asarray(self.probabilities(state))
            return self._by_action(probabilities, np.asarray(self.rules.legal(state)))

    def infosets(self) -> Iterator[SampledInfoset]:
        """Those that it holds, from the most visited down. Names are made as they are needed."""
        with jax.enable_x64(True):
            like = jax.eval_shape(lambda: information(self.rules, self.rules.initial()))
            hidden = jax.eval_shape(lambda: self.rules.infoset(self.rules.initial())) is not None
        name: Any = self.rules.infoset_name if hidden else repr
        columns = list(map(np.asarray, (self.index.keys, self.visits, self.weights, self.legal)))
        order = 1 + np.argsort(-columns[1][1 : len(self) + 1], kind="stable")
        for start in range(0, len(order), _NAMED_AT_ONCE):
            keys, visits, weights, legal = (x[order[start:][:_NAMED_AT_ONCE]] for x in columns)
            weights = np.where(weights.any(axis=1, keepdims=True), weights, legal).astype(float)
            weights /= weights.sum(axis=1, keepdims=True)
            names = (str(name(key)) for key in read_keys(like, keys))
            play = map(self._by_action, weights, legal)
            yield from map(SampledInfoset, keys[:, 0].tolist(), names, visits.tolist(), play)

    def to_dict(self) -> dict[int, dict[str, dict[str, float]]]:
        """Player -> infoset -> action -> probability, for the infosets that it holds."""
        named: dict[int, Any] = {player: {} for player in range(self.rules.num_players)}
        for player, infoset, _, probabilities in self.infosets():
            named[player][infoset] = probabilities
        return named

    def to_policy(self, game: Game) -> Policy:
        """Carry the play over to the compiled game, where it can be measured exactly.

        Args:
            game: the game compiled from these rules.

        Returns:
            A policy for every infoset of that game.

        Raises:
            ValueError: if the game has another tree than these rules give.
        """
        batched, table = BatchedRules(self.rules), game.outline.history_table
        arrays = [decisions.uniform() for decisions in game.outline.players]
        states, mover, _, _ = batched.root()
        another = ValueError(f"{game.name} was not compiled from this policy's rules")
        with jax.enable_x64(True):
            policy = jax.device_put(self)
            # Expanding the rules level by level meets the histories in the order of the table.
            for start, end in zip(table.levels, table.levels[1:], strict=False):
                if not np.array_equal(mover, table.mover[start:end]):
                    raise another
                if not len(going := np.flatnonzero(mover != TERMINAL)):
                    break
                states, mover, nodes = take_states(states, going), mover[going], start + going
                moves = batched.moves(states, mover)
                if not np.array_equal(moves.width, table.width[nodes]):
                    raise another
                found = _strategies_in_chunks(policy, batched, states)
                _, rank = runs(moves.width)
                for player, array in enumerate(arrays):
                    own = mover[moves.parent] == player
                    parent = moves.parent[own]
                    array[table.index[nodes[parent]] + rank[own]] = found[parent, moves.move[own]]
                states, mover, _, _ = batched.children(states, mover, moves.parent, moves.move)
        return Policy(tuple(arrays), game.names)

    def _by_action(self, probabilities: Floats, legal: Any) -> dict[str, float]:
        pairs = zip(np.flatnonzero(legal).tolist(), probabilities[legal > 0].tolist(), strict=True)
        return {str(self.rules.action_name(action)): p for action, p in pairs}

    def _play(self, states: ArrayState, mover: jax.Array, legal: jax.Array) -> jax.Array:
        """The `[action, node]` strategy at a chunk of states. Weights that are NaN stay so."""
        keys = infoset_keys(self.rules, states, mover)
        if len(keys) != self.index.keys.shape[1]:
            raise ValueError(
                "these rules give keys of another size than when the policy was learned: "
                "ask with the same precision, which for `solve` is jax.enable_x64(True)"
            )
        weights = take(jnp.asarray(self.weights), self.index.find(keys, mover >= 0)).T.astype(float)
        return jnp.where(jnp.isnan(weights), weights, normalise_legal(weights, legal))

    def __repr__(self) -> str:
        return f"SampledPolicy({type(self.rules).__name__}, infosets={len(self):,})"


def table_policy(
    rules: ArrayRules, index: InfosetIndex, rows: InfosetRows, current: bool
) -> SampledPolicy:
    """The current or the average policy in a table of NumPy or JAX arrays.

    An infoset that the player's own play has not yet led to has no average, and keeps its current
    strategy.
    """
    weights = rows.strategy
    if not current:
        xp: Any = np if isinstance(weights, np.ndarray) else jnp
        width = rows.legal.sum(axis=1, keepdims=True, dtype=weights.dtype).clip(1)
        played = xp.where(weights.any(axis=1, keepdims=True), weights, rows.legal / width)
        average = rows.average + xp.where(rows.legal, rows.reach[:, None], 0) * played
        mass = average.sum(axis=1, keepdims=True)
        weights = xp.where(mass > 0, average / xp.where(mass > 0, mass, 1), played)
    return SampledPolicy(rules, index, weights, rows.legal, rows.visits)


def snapshot_policy(rules: ArrayRules, table: TableSnapshot, current: bool) -> SampledPolicy:
    """`table_policy` on the host, with no spare rows."""
    return table_policy(rules, InfosetIndex.of(table.keys, len(table.keys)), table.rows, current)


@jit
def _strategies(policy: SampledPolicy, states: ArrayState) -> jax.Array:
    """`[action, node]`, for states with a last axis of nodes."""
    rules = CheckedRules(policy.rules)
    return policy._play(states, *each(lambda x: (rules.player(x), rules.legal(x)))(states))


def _strategies_in_chunks(policy: SampledPolicy, batched: BatchedRules, states: Leaves) -> Floats:
    """`[state, action]`, with one compilation for any number of states."""
    count, parts = len(states[0]), []
    for start in range(0, count, batched.chunk):
        rows = np.arange(start, start + batched.chunk).clip(max=count - 1)
        chunk = jax.tree.map(lambda x: np.moveaxis(x, 0, -1), batched.state_at(states, rows))
        parts.append(np.asarray(_strategies(policy, chunk)).T)
    return np.concatenate(parts)[:count]


def play_out(policy: SampledPolicy, depth: int) -> jax.Array:
    """`[player, batch, game]`: the payoffs in thousands of games, the same ones for each player.

    The games of one batch draw from one lattice, so only the batches are independent. A game never
    branches and teaches nothing, so it needs no stack as a traversal does.
    """
    games, sums = jnp.arange(_GAMES_PER_BATCH, dtype="int32"), Accumulators.start(jnp.zeros(1))

    def lookup(_: None, nodes: SampledNodes, legal: jax.Array) -> tuple[None, jax.Array, jax.Array]:
        return None, policy._play(nodes.states, nodes.mover, legal), 0 * nodes.mover

    def payoffs(index: jax.Array) -> jax.Array:
        player, batch = lax.div(index, np.int32(_BATCHES)), lax.rem(index, np.int32(_BATCHES))
        sampler = Sampler(policy.rules, SamplingScheme(0, 0), player, lookup, 0)

        def move(carry: Any) -> Any:
            nodes, goes_on, won, ply = carry
            shift = mix(mix((1 + ply * _BATCHES + batch).astype("uint32")))
            draws = draw(shift, ply, games, won.dtype)
            _, outgoing, value, _, _ = sampler.expand(sums, nodes, goes_on, draws, ply == depth)
            nodes, incoming = sampler.children(games, outgoing, None, None)
            goes_on = outgoing.nodes.mover != TERMINAL
            return nodes, goes_on, won + value + jnp.where(goes_on, incoming.offset, 0), ply + 1

        start = sampler.roots(games, sums)[0], games >= 0, jnp.zeros(len(games)), jnp.int32(0)
        won: jax.Array = lax.while_loop(lambda carry: carry[1].any(), move, start)[2]
        return won

    players = policy.rules.num_players
    played: jax.Array = lax.map(payoffs, jnp.arange(players * _BATCHES, dtype="int32"))
    return played.reshape(players, _BATCHES, _GAMES_PER_BATCH)
