"""The one CFR iteration, as pure functions of pytrees.

`Solver.step` calls `iterate`, which calls `update` for each player in turn. That is one
`update_pass`: the other players' plans go through the player's operator, `back_up` turns the result
into counterfactual values, and `update_player` applies the rule and finds the new plan.
"""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxcfr.game import Game
from jaxcfr.kernels.buckets import BucketMap
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.stages import on_board
from jaxcfr.kernels.treeplex import BlockValues
from jaxcfr.policy import Policy, check_shapes
from jaxcfr.solvers.first_state import first_state, needs_complete_layout
from jaxcfr.solvers.node_counts import nodes_per_iteration
from jaxcfr.solvers.rules import (
    RegretMatching,
    Rule,
    needs_full_width,
    needs_tree,
    references,
)
from jaxcfr.solvers.settings import Hyperparameter, Settings, check_hyperparameter, value_at
from jaxcfr.solvers.state import (
    PlayerState,
    PlayerStates,
    SolverState,
    game_of,
    state_policy,
)
from jaxcfr.solvers.update_pass import (
    Timestep,
    Visit,
    back_up,
    others_reach,
    update_pass,
    update_player,
)
from jaxcfr.utils.checks import check_flag


class Traits(NamedTuple):
    """What a solver needs and does. `Solver.check` and the drivers go by these alone.

    Attributes:
        any_game: False if it needs two players and payoffs of constant sum.
        buckets: whether it can keep to any buckets, and not only those with an abstract game.
        any_rule: whether it can run a rule that has a `backup` or uses the others' reach.
        warm_start: whether `warm_start` can make its state from a policy.
        samples: whether it draws random numbers, and so has a `seed` and a `batch`.
        without_tree: whether it can run on array rules with no compiled tree.
        lockstep: whether all its runs on a game take the same steps, so that a sweep can put them
            side by side in a CPU's vectors.
        compacts: whether `solve` may run it on a smaller copy of the game. It is for pruning only.
        abstract_game: whether it runs on `Game.abstract`, where there is one.
    """

    any_game: bool = True
    buckets: bool = True
    any_rule: bool = False
    warm_start: bool = False
    samples: bool = False
    without_tree: bool = False
    lockstep: bool = False
    compacts: bool = False
    abstract_game: bool = True


class Solver(Settings):
    """Counterfactual regret minimisation with any update rule.

    `init`, `step`, `advance` and the policies are pure: use them under `jit`, `scan` and `vmap`.
    The solver is a pytree too, so as an argument of a jitted function it can change its numbers
    without a new compilation.

    Another method, such as CFR-BR or pruning, is a subclass that overrides `update` or `iterate`,
    and says what it needs in `traits`.

    Attributes:
        rule: how values change the strategy.
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.
        name: what results and plots call it; by default the rule's class.
        start: the policy that the first iteration plays; by default uniform play.
        stores_strategy: set in a subclass that needs the strategy in the state, even where the
            rule's state could give it.
        uses_histories: set in a subclass for which `prepare` should add `Game.history_rules`.

    Examples:
        >>> game, solver = jaxcfr.load("kuhn"), jaxcfr.Solver(jaxcfr.rules.RegretMatchingPlus(), 1)
        >>> state = solver.advance(game, solver.init(game), 100)
        >>> round(jaxcfr.exploitability(game, solver.policy(game, state)), 4)
        0.0012
    """

    rule: Rule
    gamma: Hyperparameter = 0.0
    alternating: bool = True
    name: str = ""
    start: Policy | None = dataclasses.field(default=None, kw_only=True)

    stores_strategy: ClassVar[bool] = False
    uses_histories: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            raise ValueError(f"rule must be an instance of a jaxcfr.Rule, not {self.rule!r}")
        if not isinstance(self.start, Policy | None):
            raise ValueError(f"start must be a jaxcfr.Policy, not a {type(self.start).__name__}")
        check_flag("alternating", self.alternating)
        check_hyperparameter("gamma", self.gamma, least=0)
        vars(self)["name"] = self.name or type(self.rule).__name__
        if needs_full_width(self.rule) and not self.traits.any_rule:
            raise ValueError(
                f"{self.name} computes values in a way of its own, so it cannot run "
                f"{type(self.rule).__name__}, which has a backup or uses the others' reach"
            )

    @property
    def traits(self) -> Traits:
        """What it needs and does, with its rule and settings."""
        is_plain = type(self) is Solver
        is_uniform = isinstance(self.gamma, jax.core.Tracer) or bool(np.asarray(self.gamma) == 0)
        return Traits(
            buckets=not needs_full_width(self.rule),
            any_rule=True,
            # The theory of warm starts covers only plain CFR with a uniform average.
            warm_start=type(self.rule) is RegretMatching and is_uniform and not self.start,
            lockstep=is_plain and not needs_tree(self.rule),
        )

    def check(self, game: Game) -> None:
        """Refuse a game that this solver cannot solve, as far as can be seen under a trace.

        Args:
            game: a compiled game.

        Raises:
            ValueError: with the reason.
        """
        if not self.traits.any_game:
            require_constant_sum(self.name, game, "Use cfr or cfr+, which take any game")
        if not self.traits.buckets:
            require_abstract_game(self.name, game, self.traits.abstract_game)
        for name, policy in {"start": self.start, **references(self.rule)}.items():
            if policy is None or not game.numberings:  # a device's part of a game has none
                continue
            misfit = f"{self.name}'s {name} is a policy for another game"
            check_shapes(misfit, policy.probabilities, game.shapes)
            if policy.names and game.origin and policy.names != game.origin:
                raise ValueError(f"{misfit}: use Policy.from_dict(game, policy.to_dict())")

    def prepare(self, game: Game) -> Game:
        """Check that the solver suits the game, and add any arrays that it needs.

        `init` and `step` do this themselves, but can add nothing to a game that is being traced.

        Args:
            game: a compiled game.

        Returns:
            The game to pass to `jit`.
        """
        self.check(game)
        if self.runs_abstract(game):
            solver, smaller = self.in_abstract(game)
            return dataclasses.replace(game, abstract=solver.prepare(smaller))
        game = game.complete() if needs_complete_layout(self, game) else game
        game = game.with_history_rules() if self.uses_histories else game
        return game.with_reach() if self.rule.uses_others_reach else game

    def init(self, game: Game, dtype: DTypeLike | None = None) -> SolverState:
        """Make the state before the first iteration.

        Args:
            game: a compiled game.
            dtype: float32 or float64; by default the caller's precision.

        Returns:
            A state with no regrets, which plays `start` or else uniformly.
        """
        dtype = jnp.result_type(float) if dtype is None else dtype
        state: SolverState = first_state(self, self.prepare(game).arrays, dtype)
        return state

    def step(self, game: Game, state: SolverState) -> SolverState:
        """Run one iteration, which updates every player.

        Args:
            game: the game that the state was made for.
            state: from `init` or an earlier step.

        Returns:
            The next state, with the same shapes and dtypes.
        """
        after: SolverState = _step(self, self.prepare(game).arrays, state)
        return after

    def advance(self, game: Game, state: SolverState, count: ArrayLike) -> SolverState:
        """Run many iterations in one loop.

        Args:
            game: the game that the state was made for.
            state: from `init` or an earlier step.
            count: how many. It may be traced, so that every run shares one compilation.

        Returns:
            The state after them.
        """
        after: SolverState = jax.lax.fori_loop(0, count, lambda _, s: self.step(game, s), state)
        return after

    def policy(self, game: Game, state: SolverState) -> Policy:
        """Read the solver's answer.

        Args:
            game: the game that the state was made for.
            state: from `init` or a step.

        Returns:
            The average policy, which converges, or the latest for a rule with `last_iterate`.
        """
        arrays = state_policy(game_of(game, state).arrays, state, PlayerState.averaged)
        return Policy(arrays, game.names)

    def current_policy(self, game: Game, state: SolverState) -> Policy:
        """Read the latest strategies.

        Args:
            game: the game that the state was made for.
            state: from `init` or a step.

        Returns:
            The policy that the next iteration will play.
        """
        arrays = state_policy(game_of(game, state).arrays, state, PlayerState.current)
        return Policy(arrays, game.names)

    def nodes_touched(self, game: Game, state: SolverState) -> jax.Array:
        """Count the work so far, as papers on pruning and sampling do.

        Args:
            game: the game that the state was made for.
            state: from `init` or a step.

        Returns:
            A float scalar: the sequences and payoff entries that the iterations have visited.
        """
        if "touched" in state.extras:
            return state.extras["touched"]
        _, game = self.in_abstract(self.prepare(game).arrays)
        return jnp.multiply(state.iteration, nodes_per_iteration(game))

    def runs_abstract(self, game: Game) -> bool:
        """Say whether the iterations visit only a game's buckets.

        Args:
            game: a compiled game.

        Returns:
            True if it has an abstract game, and this solver runs on such games.
        """
        return game.abstract is not None and self.traits.abstract_game

    def in_abstract(self, game: Game) -> tuple[Self, Game]:
        """Find what the iterations are given.

        Args:
            game: a compiled game.

        Returns:
            This solver and that game, unless it `runs_abstract`. Then they are the solver with any
            policies that it holds read by bucket, and `game.abstract`.
        """
        if game.abstract is None or not self.runs_abstract(game):
            return self, game
        maps = [own.bucket_map for own in game.stages[0].players if own.bucket_map]

        def by_bucket(node: Any) -> Any:
            if not isinstance(node, Policy):
                return node
            return Policy(tuple(map(BucketMap.shared, maps, node.probabilities)))

        return jax.tree.map(by_bucket, self, is_leaf=lambda x: isinstance(x, Policy)), game.abstract

    # What follows is for subclasses. Their games are those of `in_abstract`, with no names.

    def iterate(self, game: Game, state: SolverState) -> SolverState:
        """The body of `step`: one `update` for each of the `turns`.

        Args:
            game: the prepared game.
            state: the state before.

        Returns:
            The state after, with its count of iterations raised.
        """
        timestep, states = self.timestep(state), state.player_states
        for players in self.turns(game):
            states = self.update(game, timestep, players, states)
        return dataclasses.replace(state, player_states=states, iteration=state.iteration + 1)

    def update(
        self, game: Game, timestep: Timestep, players: list[int], states: PlayerStates
    ) -> PlayerStates:
        """Update some players at once, against everyone's current strategies.

        Args:
            game: the prepared game.
            timestep: the iteration, and its weight in the average.
            players: those who learn.
            states: per stage and player.

        Returns:
            The states, with those players' replaced.
        """
        reach = {}
        if self.rule.uses_others_reach:
            reach = {player: others_reach(game.reach_stages, states, player) for player in players}

        def learn(visit: Visit) -> tuple[jax.Array, PlayerState]:
            if reach:
                by_slot = on_board(reach[visit.player][visit.view.stage], visit.view.board)
                by_infoset = tuple(block[:, 0] for block in visit.treeplex.split(by_slot))
                visit = visit._replace(others_reach=by_infoset)
            return self.learn(timestep, visit)

        return update_pass(game.stages, players, states, learn)[1]

    def learn(self, timestep: Timestep, visit: Visit) -> tuple[jax.Array, PlayerState]:
        """Apply the rule to one player on one board.

        Args:
            timestep: the iteration, and its weight in the average.
            visit: the player's state, play and immediate values there.

        Returns:
            The `[entry]` values for the stage before, and the player's new state.
        """
        values = back_up(self.rule, timestep, visit)
        return values.entries, update_player(self.rule, timestep, visit, values)

    def learn_at_once(self, count: jax.Array, visit: Visit, values: BlockValues) -> PlayerState:
        """Make a warm start's state for one player on one board, as if from many like iterations.

        Args:
            count: how many iterations.
            visit: the player's first state there, and what was played in each of them.
            values: the substitute values of each.

        Returns:
            The state after them. By default the rule sees their sum as one iteration.
        """
        sums = jax.tree.map(lambda x: count * x, values)
        return update_player(self.rule, Timestep(jnp.ones_like(count), 1, count), visit, sums)

    def timestep(self, state: SolverState) -> Timestep:
        """Number the next iteration.

        Args:
            state: the state before it.

        Returns:
            Its count, and the decay of the average that gives iteration t the weight t^gamma.
        """
        t = (state.iteration + 1).astype(state.dtype)
        return Timestep(t, ((t - 1) / t) ** value_at(self.gamma, t), done=state.iteration)

    def turns(self, game: Game) -> list[list[int]]:
        """Order an iteration's updates.

        Args:
            game: the prepared game.

        Returns:
            The groups of players that update one after another.
        """
        everyone = list(range(game.num_players))
        return [[player] for player in everyone] if self.alternating else [everyone]

    def first_extras(self, game: Game) -> dict[str, jax.Array]:
        """Make the method's own arrays in the state. A checkpoint keeps them.

        Args:
            game: the prepared game.

        Returns:
            The first `SolverState.extras`.
        """
        return {}

    def uses_buckets(self, player: int) -> bool:
        """Say who keeps to the buckets of an abstracted game.

        Args:
            player: from 0.

        Returns:
            False if this player is free to play differently at every infoset.
        """
        return True

    def on_devices(self, count: int) -> Solver | None:
        """Divide the method's own work among devices, as sampling does its batch.

        Args:
            count: how many devices there are.

        Returns:
            The solver for each device to run on the whole game, or None to divide the game.
        """
        return None


def require_constant_sum(method: str, game: Game, instead: str) -> None:
    """Refuse a game that a guarantee does not cover. Under a trace the payoffs are trusted."""
    name = game.name if game.is_on_host else "this game"
    if game.num_players != 2:
        raise ValueError(
            f"{method} needs two players, and {name} has {game.num_players}. {instead}"
        )
    if game.is_on_host and not game.outline.is_constant_sum:
        raise ValueError(
            f"{method} needs payoffs of constant sum, and those of {name} are not. {instead}"
        )


def require_abstract_game(
    method: str, game: Game, may_use_one: bool = True, instead: str = "Use cfr or cfr+"
) -> None:
    """Refuse buckets for a method that works infoset by infoset, unless they make such a game."""
    if not any(own.bucket_map for own in game.stages[0].players):
        return
    if not may_use_one:
        raise ValueError(
            f"{method} cannot use buckets with this rule, which works infoset by infoset while "
            "those in a bucket share their regrets: use a rule such as cfr+"
        )
    if game.abstract is None:
        buckets = game.buckets if game.is_on_host else None
        raise ValueError(
            f"{method} cannot use these buckets: it works infoset by infoset, and they make no "
            f"game of their own{f', since {buckets.obstacle}' if buckets else ''}. {instead}, "
            "or other buckets, or none"
        )


@jit
def _step(solver: Solver, game: Game, state: SolverState) -> SolverState:
    if game.abstract is not None and state.is_abstract != solver.runs_abstract(game):
        raise ValueError(
            "the state is from another method, or from the game without its buckets: "
            "make one with this solver's init, or with warm_start"
        )
    solver, game = solver.in_abstract(game_of(game, state))
    return solver.iterate(game, state)
