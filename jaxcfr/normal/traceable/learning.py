"""Learning by repeated play, as pure functions that work under `jit` and `vmap`."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from jaxcfr.algorithms import as_solver
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.operators import DenseOperator
from jaxcfr.kernels.treeplex import Block, Treeplex, expectation, proportional
from jaxcfr.kernels.xla import materialise
from jaxcfr.normal.conversions import normal_form
from jaxcfr.normal.traceable.payoffs import unshifted
from jaxcfr.solvers.rules import Feedback, Rule, apply_rule
from jaxcfr.solvers.solver import Solver
from jaxcfr.sources import GameLike
from jaxcfr.utils.checks import check_count


class Learning(NamedTuple):
    """What an update rule played in each round, and how that compares with hindsight.

    Attributes:
        strategies: `[round, action]`, each chosen before that round's payoffs were seen.
        earnings: `[round]`, the expected payoff of that round's strategy.
        regret: `[round]`, the total of the best single action so far, less the total earned.
    """

    strategies: jax.Array
    earnings: jax.Array
    regret: jax.Array


class FictitiousPlay(NamedTuple):
    """The course of fictitious play.

    Attributes:
        strategies: for each player, `[action]`, the share of all rounds in which it was played.
        actions: `[round, player]`, what was played.
        exploitability: `[round]`, that of the shares up to and including the round.
    """

    strategies: tuple[jax.Array, ...]
    actions: jax.Array
    exploitability: jax.Array


class _KahanSum(NamedTuple):
    """Kahan's compensated sum. A plain one in float32 drifts once it has millions of terms."""

    total: jax.Array
    excess: jax.Array  # what rounding has added to the total

    def plus(self, terms: jax.Array) -> _KahanSum:
        step = terms - self.excess
        total = self.total + step
        return _KahanSum(total, total - self.total - step)


def regret_matching_policy(regrets: ArrayLike) -> jax.Array:
    """Play each action in proportion to its positive regret, or uniformly if none is positive.

    It works under `jit`, `vmap` and `grad`, in the caller's precision. Where no regret is positive,
    the gradient is 0.

    Args:
        regrets: `[..., action]`, the cumulative regrets.

    Returns:
        The `[..., action]` probabilities.

    Raises:
        ValueError: if there is no action, or the regrets are not finite numbers.

    References:
        Hart and Mas-Colell, "A simple adaptive procedure leading to correlated equilibrium", 2000.

    Examples:
        >>> jaxcfr.normal.regret_matching_policy([[3, -2, 1, 0], [0, -1, -1, -5]]).tolist()
        [[0.75, 0.0, 0.25, 0.0], [0.25, 0.25, 0.25, 0.25]]
    """
    array = _floats(regrets, "regrets")
    if not array.ndim or not array.shape[-1]:
        raise ValueError(f"regrets must be [..., action], but have the shape {array.shape}")
    strategy: jax.Array = _regret_matching_policy(array)
    return strategy


@jit
def _regret_matching_policy(regrets: jax.Array) -> jax.Array:
    positive = jnp.moveaxis(jax.nn.relu(regrets), -1, 0)
    # Scaling changes no probability. Without it the sum could overflow, and so could the inverse
    # square of a tiny sum in the gradient. A power of two rounds nothing.
    _, exponent = jnp.frexp(lax.stop_gradient(positive).max(0))
    limit = -jnp.finfo(regrets.dtype).minexp  # type: ignore[no-untyped-call, unused-ignore]
    weights = positive * jnp.ldexp(jnp.ones((), regrets.dtype), jnp.clip(-exponent, -limit, limit))
    return jnp.moveaxis(proportional(weights, jnp.ones(weights.shape, bool)), 0, -1)


def regret_against(
    payoffs: ArrayLike, algorithm: str | Solver | Rule = "regret-matching"
) -> Learning:
    """Play an update rule against a sequence of payoffs, where every action's payoff is seen.

    With payoffs u and strategies x, the regret after T rounds is the largest over actions a of
    `sum(u[t, a] - x[t] @ u[t] for t in range(T))`. It works under `jit` and `vmap`, in the caller's
    precision.

    Args:
        payoffs: `[round, action]`.
        algorithm: a spec, a `Solver` or a `Rule`, as for `jaxcfr.solve`. Only its rule is used.

    Returns:
        The strategy, its earnings and the regret, for each round.

    Raises:
        ValueError: if the payoffs are not a matrix of finite numbers.

    Examples:
        >>> jaxcfr.normal.regret_against([[0, 1]] * 3).earnings.tolist()
        [0.5, 1.0, 1.0]
    """
    rounds = _floats(payoffs)
    if rounds.ndim != 2 or not rounds.size:
        raise ValueError(f"payoffs must be [round, action], but have the shape {rounds.shape}")
    learning: Learning = _regret_against(as_solver(algorithm).rule, rounds)
    return learning


@jit
def _regret_against(rule: Rule, payoffs: jax.Array) -> Learning:
    # A rule works on [action, infoset]. A treeplex of one infoset normalises as the solver does.
    zeros = jnp.zeros((payoffs.shape[1], 1), payoffs.dtype)
    mask = jnp.ones(zeros.shape, bool)
    certain = jnp.ones(1, payoffs.dtype)  # the reach of the one infoset
    unused = jnp.zeros((1, 1), int)
    treeplex = Treeplex((Block(mask[None], unused, unused),), unused)

    def play(carry: Any, seen: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
        (weights, state, regrets), (values, iteration) = carry, seen
        strategy = materialise(treeplex.normalise((weights[None],))[0][0])
        expected = expectation(values, strategy, mask)
        feedback = Feedback(values, expected, strategy, mask, iteration, certain, certain)
        # A large offset common to all payoffs would round the regret away, so it is taken out.
        gains = unshifted(values, 0)
        regrets = regrets.plus(materialise(gains - expectation(gains, strategy, mask)))
        after = *apply_rule(rule, state, feedback), regrets
        return after, Learning(strategy[:, 0], expected[0], regrets.total.max())

    iterations = jnp.arange(1, len(payoffs) + 1, dtype=payoffs.dtype)
    start = zeros, jax.tree.map(jnp.asarray, rule.init(zeros)), _KahanSum(zeros, zeros)
    learning: Learning = lax.scan(play, start, (payoffs[..., None], iterations))[1]
    return learning


def fictitious_play(
    game: GameLike, iterations: int = 1_000, *, alternating: bool = False
) -> FictitiousPlay:
    """In each round, let every player best respond to how often the others have played each action.

    In round t + 1 a player takes the action a with the greatest u(a, x), where x holds each other
    player's counts of actions divided by t. The first round answers uniform play, and ties go to
    the first action. It works under `jit` and `vmap`, in the caller's precision.

    Args:
        game: `[player, *actions]` payoffs or a zero-sum matrix, either of which may be traced, or
            anything that `normal_form` takes.
        iterations: the number of rounds.
        alternating: whether a player already sees the actions of those before them in the round,
            from the second round on.

    Returns:
        The shares of the actions at the end, and each round's actions and exploitability.

    Raises:
        ValueError: if the game is not a table of finite numbers, or `iterations` is below 1.

    References:
        Brown, "Iterative solution of games by fictitious play", 1951.

    Examples:
        >>> played = jaxcfr.normal.fictitious_play("prisoners_dilemma", 10)
        >>> played.strategies[0].tolist()
        [0.0, 1.0]
    """
    iterations = check_count("iterations", iterations, 1)
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(game)):
        # A common offset is taken out before the payoffs are rounded to the caller's precision.
        game = [unshifted(own, p) for p, own in enumerate(normal_form(game).payoffs)]
    payoffs = _floats(game)
    if payoffs.ndim == 2 and len(payoffs) != 1:
        payoffs = jnp.stack([payoffs, -payoffs])
    if payoffs.shape[:1] != (payoffs.ndim - 1,):
        raise ValueError(f"payoffs must be [player, *actions], but have the shape {payoffs.shape}")
    played: FictitiousPlay = _fictitious_play(payoffs, iterations, alternating)
    return played


@functools.partial(jit, static_argnums=(1, 2))
def _fictitious_play(payoffs: jax.Array, iterations: int, alternating: bool) -> FictitiousPlay:
    players, shape, dtype = range(len(payoffs)), payoffs.shape[1:], payoffs.dtype
    tables = (jnp.moveaxis(unshifted(payoffs[p], p), p, -1) for p in players)
    operators = [DenseOperator(materialise(table)) for table in tables]

    def action_values(player: int, weights: list[jax.Array]) -> jax.Array:
        # An operator's vectors start with the empty sequence, which a table has no use for.
        plans = [jnp.pad(own.astype(dtype), (1, 0)) for own in weights]
        return operators[player].apply(plans, player, None)[1:]

    zero_values = [jnp.zeros(count, dtype) for count in shape]
    openings = [action_values(p, [own + 1 for own in zero_values]).argmax() for p in players]

    def play(carry: Any, done: jax.Array) -> tuple[Any, Any]:
        counts, sums = map(list, carry)
        done = done.astype(dtype)
        # Actions are valued against counts, since shares would leave exact ties to rounding. With
        # more players the counts are scaled by a power of two, which keeps the ties too, so that
        # their product cannot overflow.
        unit = 1 if len(players) == 2 else jnp.frexp(done)[0] / done
        actions = []
        for p in players:
            seen = sums[p] if alternating else carry[1][p]
            action = jnp.where(done == 1, openings[p], seen.total.argmax())
            # With more players the values are sums of products, whose copies may round differently.
            actions.append(action if len(players) == 2 else materialise(action))
            counts[p] += jax.nn.one_hot(actions[p], shape[p], dtype=counts[p].dtype)
            if len(players) == 2:
                sums[1 - p] = sums[1 - p].plus(jnp.asarray(operators[1 - p].table)[actions[p]])
            else:
                weights = [own.astype(dtype) * unit for own in counts]
                sums = [_KahanSum(action_values(q, weights), zero_values[q]) for q in players]
        pairs = zip(sums, counts, strict=True)
        gains = [jnp.sum((v.total.max() - v.total) * own.astype(dtype)) for v, own in pairs]
        nash_conv = sum(gains) / done / (done * unit) ** (len(players) - 1)
        return (counts, sums), (jnp.stack(actions), nash_conv / len(players))

    # The counts are integers, since float32 stops counting at 16 million.
    start = [own.astype(int) for own in zero_values], [_KahanSum(own, own) for own in zero_values]
    (counts, _), course = lax.scan(play, start, jnp.arange(1, iterations + 1))
    return FictitiousPlay(tuple(own.astype(dtype) / iterations for own in counts), *course)


def _floats(numbers: Any, name: str = "payoffs") -> jax.Array:
    """The numbers in the caller's precision, checked unless they are traced."""
    try:
        if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(numbers)):
            # JAX takes no Fractions, and outside 64-bit mode only the low 32 bits of an integer.
            numbers = np.asarray(numbers)
            numbers = numbers.astype(float) if numbers.dtype.kind in "iuO" else numbers
        array = jnp.asarray(numbers)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be numbers in rows of equal length") from None
    if jnp.iscomplexobj(array):
        raise ValueError(f"{name} must be real numbers, not {array.dtype}")
    array = array.astype(jnp.result_type(array, float))
    finite = jnp.isfinite(array).all()
    if not isinstance(finite, jax.core.Tracer) and not finite:
        raise ValueError(f"{name} must not be NaN, or infinite in {array.dtype}")
    return array
