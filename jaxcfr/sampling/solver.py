"""Monte Carlo CFR as a `Solver`: its settings, and its iteration on a compiled game.

There the sampled values replace the payoff kernel and the pass up, while the rule and the average
are the engine's own. So every infoset gets every iteration's discount, and the average is exact for
any number of players. Array rules with no tree are handed to `TreelessSolver`.

The traversal sees all players' arrays flattened and joined, so the position of an action is its
index in that one vector.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, ClassVar, Self, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxcfr.compiler.array_rules import ArrayRules
from jaxcfr.compiler.history_rules import at
from jaxcfr.game import Game
from jaxcfr.kernels.devices import AXIS
from jaxcfr.kernels.lanewise import each
from jaxcfr.kernels.pytrees import static
from jaxcfr.kernels.stages import without_payoffs
from jaxcfr.kernels.sums import take
from jaxcfr.kernels.treeplex import BlockValues, expectation
from jaxcfr.kernels.xla import materialise
from jaxcfr.policy import Policy
from jaxcfr.sampling.draws import SeedDigits, batch_key
from jaxcfr.sampling.infoset_table import MAX_INFOSETS, TreelessState
from jaxcfr.sampling.policy import SampledPolicy
from jaxcfr.sampling.sampler import (
    Accumulators,
    Baseline,
    SampledNodes,
    Sampler,
    SamplingScheme,
    check_scheme,
)
from jaxcfr.sampling.traversal import MAX_BATCH, TraversalBatch, traverse
from jaxcfr.sampling.treeless import TreelessSolver
from jaxcfr.solvers.rules import needs_tree
from jaxcfr.solvers.solver import Solver, Traits
from jaxcfr.solvers.state import PlayerState, PlayerStates, SolverState, state_policy
from jaxcfr.solvers.update_pass import Timestep, Visit, update_pass, update_player
from jaxcfr.utils.checks import check_count

_GameOrRules = TypeVar("_GameOrRules", bound=Game | ArrayRules)
_State = TypeVar("_State", SolverState, TreelessState)

_BASELINES = ("history", "infoset")
_MAX_SEED = 2**62
_MAX_POSITIONS = 2**31 - 1
_GUESSES_PER_POSITION, _MAX_GUESSES = 16, 2**20


class MonteCarlo(Solver):
    """CFR whose values are the mean of a batch of sampled traversals for each player.

    Make one with `mccfr_external`, `mccfr_outcome` or `mccfr_chance`. The player whose values a
    traversal estimates is its traverser. Each history h of theirs that it visits adds

        v(I, a) += u(h, a) * (the reach of chance and the others at h) / P(h is sampled)

    to the infoset I of h, where u(h, a) is an unbiased estimate of the payoff after action a. The
    mean over a batch is one iteration to the rule and to the average.

    The pure methods also take array rules in place of a game, and then build no tree: they keep a
    table of the infosets that have been met, and their policies are `SampledPolicy`s.

    Attributes:
        scheme: `"chance"` samples only chance, `"external"` the other players too, and `"outcome"`
            every move.
        batch: the traversals for each player in a step.
        seed: with the iteration, it decides every draw. It may be a traced integer.
        exploration: the share of uniform play in the traverser's moves under outcome sampling.
        baseline: whether to cut the variance with learned values: `"history"`, as True is, or
            `"infoset"`, which shares them among histories that the traverser cannot tell apart.
        max_infosets: the most rows in the table of a run with no tree.
        axis: the mesh axis whose devices divide the batch, which `on_devices` sets. It is not a
            field, since it changes no result.

    References:
        Lanctot, Waugh, Zinkevich and Bowling, "Monte Carlo Sampling for Regret Minimization in
        Extensive Games", NIPS 2009.

    Examples:
        >>> game, solver = jaxcfr.load("kuhn"), jaxcfr.mccfr_outcome(seed=1)
        >>> state = solver.advance(game, solver.init(game), 100)
        >>> jaxcfr.exploitability(game, solver.policy(game, state)) < 0.02
        True
    """

    scheme: str = "external"
    batch: int = static(1024)
    seed: int | jax.Array = 0
    exploration: float | jax.Array = 0.6
    baseline: bool | str = False
    max_infosets: int | None = static(None)

    axis: ClassVar[str | None] = None
    uses_histories = True

    def __post_init__(self) -> None:
        def count(name: str, least: int, most: int) -> None:
            vars(self)[name] = check_count(name, getattr(self, name), least, most)

        super().__post_init__()
        check_scheme(self.scheme, self.exploration)
        if not isinstance(self.baseline, bool) and self.baseline not in _BASELINES:
            kinds = " or ".join(_BASELINES)
            raise ValueError(f"baseline must be true, false, {kinds}, not {self.baseline!r}")
        count("batch", 1, MAX_BATCH)
        if self.max_infosets is not None:
            count("max_infosets", 1, MAX_INFOSETS)
        if not isinstance(self.seed, jax.core.Tracer):
            if isinstance(self.seed, jax.Array) and self.seed.ndim == 0:
                vars(self)["seed"] = self.seed.item()
            count("seed", 0, _MAX_SEED)

    def _flatten(self) -> Any:
        leaves, layout = super()._flatten()
        leaves[layout[0].index("seed")] = SeedDigits.of(self.seed)
        return leaves, layout

    @property
    def traits(self) -> Traits:
        """It samples, and needs no tree unless it has a `start` or its rule needs one."""
        without_tree = not (needs_tree(self.rule) or self.start)
        return Traits(samples=True, without_tree=without_tree, abstract_game=False)

    @property
    def sampling_scheme(self) -> SamplingScheme:
        """`scheme` and `exploration`, as the traversal takes them."""
        return SamplingScheme.named(self.scheme, self.exploration)

    @property
    def traversals(self) -> TraversalBatch:
        """`batch`, with its division among devices."""
        return TraversalBatch(self.batch, self.sampling_scheme.branches, self.axis)

    def on_devices(self, count: int) -> Self:
        # Each device has the whole game and state, and makes a part of the traversals.
        return self.unchecked(axis=AXIS) if count > 1 else self

    # The pure methods, for a compiled game or for array rules.

    def _solver_for(self, game: Game | ArrayRules) -> Any:
        return TreelessSolver(self) if isinstance(game, ArrayRules) else super()

    def prepare(self, game: _GameOrRules) -> _GameOrRules:
        """Check that the solver suits a game, and add the game's table of histories.

        Args:
            game: a compiled game, or array rules, which need nothing.

        Returns:
            The game to pass to `jit`.
        """
        prepared: _GameOrRules = self._solver_for(game).prepare(game)
        return prepared

    @overload
    def init(self, game: Game, dtype: DTypeLike | None = None) -> SolverState: ...
    @overload
    def init(self, game: ArrayRules, dtype: DTypeLike | None = None) -> TreelessState: ...
    def init(
        self, game: Game | ArrayRules, dtype: DTypeLike | None = None
    ) -> SolverState | TreelessState:
        """Make the state before the first iteration.

        For array rules this runs on the host. It makes a table of `max_infosets` rows, or else of
        64 MB, and room for lines of play eight times as long as the longest of some random ones.
        Steps enlarge neither.

        Args:
            game: a compiled game, or array rules.
            dtype: float32 or float64; by default the caller's precision.

        Returns:
            A state with no regrets.

        Raises:
            ValueError: if one step on these array rules would visit too many nodes.
        """
        state: SolverState | TreelessState = self._solver_for(game).init(game, dtype)
        return state

    def step(self, game: Game | ArrayRules, state: _State) -> _State:
        """Run one iteration: a batch of traversals and an update for each player.

        Args:
            game: the game or the array rules that the state was made for.
            state: from `init` or an earlier step.

        Returns:
            The next state, with the same shapes and dtypes.
        """
        after: _State = self._solver_for(game).step(game, state)
        return after

    @overload
    def policy(self, game: Game, state: SolverState) -> Policy: ...
    @overload
    def policy(self, game: ArrayRules, state: TreelessState) -> SampledPolicy: ...
    def policy(
        self, game: Game | ArrayRules, state: SolverState | TreelessState
    ) -> Policy | SampledPolicy:
        """Read the solver's answer.

        Args:
            game: the game or the array rules that the state was made for.
            state: from `init` or a step.

        Returns:
            The average policy.

        Raises:
            ValueError: if play on array rules has gone deeper than the state has room for. Under
                `jit` the policy's probabilities are NaN instead.
        """
        average: Policy | SampledPolicy = self._solver_for(game).policy(game, state)
        return average

    @overload
    def current_policy(self, game: Game, state: SolverState) -> Policy: ...
    @overload
    def current_policy(self, game: ArrayRules, state: TreelessState) -> SampledPolicy: ...
    def current_policy(
        self, game: Game | ArrayRules, state: SolverState | TreelessState
    ) -> Policy | SampledPolicy:
        """Read the latest strategies.

        Args:
            game: the game or the array rules that the state was made for.
            state: from `init` or a step.

        Returns:
            The policy that the next iteration will play.

        Raises:
            ValueError: as `policy` does.
        """
        latest: Policy | SampledPolicy = self._solver_for(game).current_policy(game, state)
        return latest

    # The iteration on a compiled game.

    def check(self, game: Game) -> None:
        super().check(game)
        if (positions := _starts(game)[-1]) > _MAX_POSITIONS:
            raise ValueError(
                f"{game.name} is too large to sample: its policy has {positions:,} numbers, and "
                f"the limit is {_MAX_POSITIONS:,}"
            )

    def first_extras(self, game: Game) -> dict[str, jax.Array]:
        extras = {"touched": jnp.zeros((), float)}
        if self.baseline:
            entries = 1 << (_GUESSES_PER_POSITION * _starts(game)[-1]).bit_length()
            extras["baseline"] = jnp.zeros(min(entries, _MAX_GUESSES), float)
        return extras

    def iterate(self, game: Game, state: SolverState) -> SolverState:
        learn = functools.partial(self._learn_from_sums, game, self.timestep(state))
        sample = functools.partial(self._sample, game, state.iteration)

        def joined_policy(states: PlayerStates) -> jax.Array:
            arrays = state_policy(game, SolverState(states, state.iteration), PlayerState.current)
            return materialise(jnp.concatenate([jnp.ravel(x) for x in arrays]).at[0].set(0))

        def take_turn(player: jax.Array, carry: Any) -> tuple[PlayerStates, Accumulators]:
            states, sums = carry
            sums = sample(joined_policy(states), player, sums)
            updates = [functools.partial(learn, players) for players in self.turns(game)]
            return lax.switch(player, updates, states, sums.values), sums

        touched, baseline = state.extras["touched"], Baseline.from_extras(state.extras, state.dtype)
        values = jnp.zeros(_starts(game)[-1], state.dtype)
        sums = Accumulators(None, values, baseline, 0 * touched, jnp.array(False))
        # A loop over a traced player compiles the traversal once for all of them.
        players, states = (jnp.int32(0), jnp.int32(game.num_players)), state.player_states
        if self.alternating:
            states, sums = lax.fori_loop(*players, take_turn, (states, sums))
        else:
            sums = lax.fori_loop(*players, functools.partial(sample, joined_policy(states)), sums)
            states = learn(list(range(game.num_players)), states, sums.values)
        pooled = self.traversals.sum_over_devices
        extras = state.extras | {"touched": touched + pooled(sums.touched)}
        if sums.baseline is not None:
            guesses = Baseline(sums.baseline.guesses, *pooled(sums.baseline[1:])).next_guesses()
            extras["baseline"] = guesses.astype(extras["baseline"].dtype)
        return dataclasses.replace(
            state, player_states=states, iteration=state.iteration + 1, extras=extras
        )

    def _sample(
        self,
        game: Game,
        iteration: jax.Array,
        policy: jax.Array,
        player: jax.Array,
        sums: Accumulators,
    ) -> Accumulators:
        """Add one player's traversals to the sums. `policy` is by position, with 0 at 0."""
        rules, starts = game.history_rules, np.array(_starts(game), np.int32)
        assert rules is not None
        strides = np.array([math.prod(shape[1:]) for shape in game.shapes], np.int32)

        def lookup(_: None, nodes: SampledNodes, legal: jax.Array) -> Any:
            first = each(lambda state: rules.positions(state)[0])(nodes.states)
            first = materialise(first + at(starts, nodes.mover))
            actions = jnp.arange(len(legal), dtype="int32")[:, None]
            positions = first + actions * materialise(at(strides, nodes.mover))
            positions = materialise(jnp.where(legal & (nodes.mover >= 0), positions, 0))
            return None, materialise(take(policy, positions)), first

        stride, by_infoset = at(strides, player), self.baseline == "infoset"
        sampler = Sampler(rules, self.sampling_scheme, player, lookup, stride, by_infoset)
        key = batch_key(self.seed, iteration, player)
        return traverse(sampler, key, sums, self.traversals, rules.deal_draws + rules.depth)[0]

    def _learn_from_sums(
        self,
        game: Game,
        timestep: Timestep,
        players: list[int],
        states: PlayerStates,
        sums: jax.Array,
    ) -> PlayerStates:
        """Apply the rule to some players, given a batch's sums of action values by position."""
        assert game.history_rules is not None
        parts = jnp.split(sums / self.batch, _starts(game)[1:-1])
        for player in players:
            parts[player] = self.traversals.sum_over_devices(parts[player])
        arrays = [part.reshape(shape) for part, shape in zip(parts, game.shapes, strict=True)]
        # Padding reads the empty sequence, whose row also holds the junk of position 0.
        means = materialise([x.at[0].set(0) for x in game.history_rules.per_hand(arrays)])

        def learn(visit: Visit) -> tuple[jax.Array, PlayerState]:
            actions = materialise(visit.view.read(visit.player, means[visit.player]))
            blocks = actions, visit.played.strategy, visit.treeplex.masks
            infosets = materialise(tuple(map(jax.vmap(expectation), *blocks)))
            # The sampled values already include later stages, so nothing is handed back.
            entries = jnp.zeros_like(visit.view.entries[visit.player])
            values = BlockValues(actions, infosets, entries)
            return entries, update_player(self.rule, timestep, visit, values)

        return update_pass(without_payoffs(game.stages), players, states, learn)[1]


def _starts(game: Game) -> list[int]:
    """The position at which each player's flattened array begins, and then the end of the last."""
    return [0, *np.cumsum([math.prod(shape) for shape in game.shapes]).tolist()]
