"""Update rules: how one iteration's values change a player's strategy.

`Rule` is the interface, and the classes after it are the built-in rules. In their formulas R is the
cumulative regret, r this iteration's, t counts from 1, x+ is max(x, 0), and d(t, a) is
t^a / (t^a + 1).
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxcfr.kernels.treeplex import expectation
from jaxcfr.policy import Policy
from jaxcfr.solvers.settings import Hyperparameter, Settings, check_hyperparameter, value_at

# Any pytree of arrays that a rule chooses: see `Rule.init`.
RuleState: TypeAlias = Any
_RegretsAndPlan: TypeAlias = tuple[jax.Array, jax.Array]


class Feedback(NamedTuple):
    """What a rule sees of many infosets at once.

    In a game with many private hands, every array but `iteration` has a last axis of hands too.

    Attributes:
        values: `[action, infoset]`: counterfactual action values, 0 on padding.
        expected: `[infoset]`: the strategy's mean of `values`. In `update` it is what `backup`
            gave, if the rule has its own.
        strategy: `[action, infoset]`: what was played, 0 on padding.
        mask: `[action, infoset]`: False on padding.
        iteration: a float scalar that counts from 1.
        own_reach: `[infoset]`: the player's own probability of coming here, if the rule has
            `uses_own_reach`, or else None.
        others_reach: `[infoset]`: that of chance and the other players, if the rule has
            `uses_others_reach`, or else None. `values` are already weighted by it.
    """

    values: jax.Array
    expected: jax.Array
    strategy: jax.Array
    mask: jax.Array
    iteration: jax.Array
    own_reach: jax.Array | None = None
    others_reach: jax.Array | None = None

    @property
    def regrets(self) -> jax.Array:
        """`[action, infoset]`: how much better each action was than the strategy, 0 on padding."""
        return jnp.where(self.mask, self.values - self.expected, 0)

    def at(self, hyperparameter: Hyperparameter) -> jax.Array:
        """Read a setting that may be a schedule.

        Args:
            hyperparameter: a number, or a function of the count of iterations completed.

        Returns:
            Its scalar value in this iteration.
        """
        return value_at(hyperparameter, self.iteration)


class Rule(Settings):
    """How a player's values change their strategy. Subclass this, and write `update`.

    Declare hyperparameters as annotated fields: each subclass is a frozen dataclass and a pytree.
    A field may hold a `Policy`, such as a reference to stay near. Inside `backup` and `update` that
    field is then the policy's `[action, infoset]` probabilities at the infosets in hand.

    The methods are traced, and see many infosets at once. Treat each on its own, by reducing only
    over the axis of actions, and the rule works on every game.

    Attributes:
        last_iterate: set this in the class to make the solver's answer the latest strategy, and
            not the average.
        uses_own_reach: set this in the class to get `Feedback.own_reach`.
        uses_others_reach: set this to get `Feedback.others_reach`, which takes another pass.
        rests_when_unreached: set this if the state is one array, a discounted sum of regrets. Where
            all values are 0, `update` must then only scale its positive numbers by one factor above
            0 and its negative ones by another, and play by the positive ones. Pruning can skip such
            infosets. A subclass with its own `update` does not inherit it.

    Examples:
        >>> import jax
        >>> class Hedge(jaxcfr.Rule):
        ...     rate: float = 1.0
        ...
        ...     def update(self, state, feedback):
        ...         total = state + feedback.regrets
        ...         return jax.nn.softmax(self.rate * total, axis=0, where=feedback.mask), total
        >>> jaxcfr.solve("kuhn", Hedge(rate=2), iterations=1000).exploitability < 0.01
        True
    """

    last_iterate: ClassVar[bool] = False
    uses_own_reach: ClassVar[bool] = False
    uses_others_reach: ClassVar[bool] = False
    rests_when_unreached: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "update" in vars(cls) and "rests_when_unreached" not in vars(cls):
            cls.rests_when_unreached = False
        super().__init_subclass__()

    def init(self, zeros: jax.Array) -> RuleState:
        """Make the first state. By default it is the zeros themselves.

        Args:
            zeros: `[action, infoset]`.

        Returns:
            A pytree of `[action, infoset]`, `[infoset]` or scalar arrays. Any further axes come
            first, as in `[k, action, infoset]` or `[k, 1, infoset]`.
        """
        return zeros

    def start(self, strategy: jax.Array) -> RuleState:
        """Make the first state of a solver that has a `start` policy. By default it is `init`'s.

        Args:
            strategy: `[action, infoset]`: what the first iteration will play.

        Returns:
            A state with the structure and shapes of `init`'s.
        """
        return self.init(jnp.zeros_like(strategy))

    def backup(self, state: RuleState, feedback: Feedback) -> jax.Array:
        """Value each infoset for the actions that lead to it. By default, as the strategy does.

        It runs from the last infosets up, before any `update`. Override it to add a regulariser.

        Args:
            state: the rule's state at these infosets.
            feedback: its `values` already include what `backup` gave the infosets that follow.

        Returns:
            `[infoset]` values.
        """
        return feedback.expected

    def update(self, state: RuleState, feedback: Feedback) -> tuple[jax.Array, RuleState]:
        """Learn from one iteration.

        Args:
            state: the rule's state at these infosets.
            feedback: what was played there, and what each action was worth.

        Returns:
            `[action, infoset]` weights for the next strategy, and the next state. Legal actions
            are played in proportion to their positive weights, or uniformly if none is positive.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update(state, feedback)")

    def regrets(self, state: RuleState) -> jax.Array | None:
        """Pick the cumulative regrets out of a state, for `Result.regrets` and `zero_reach`.

        Args:
            state: the rule's state.

        Returns:
            One of its `[action, infoset]` arrays as it is, or by default None.
        """
        return None


def references(rule: Rule) -> dict[str, Policy]:
    """The rule's fields that hold a policy."""
    return {name: field for name, field in vars(rule).items() if isinstance(field, Policy)}


def has_backup(rule: Rule) -> bool:
    """Whether the rule values an infoset otherwise than by the strategy's mean."""
    return type(rule).backup is not Rule.backup


def needs_full_width(rule: Rule) -> bool:
    """Whether the rule needs exact passes over each infoset of the game by itself."""
    return has_backup(rule) or rule.uses_others_reach


def needs_tree(rule: Rule) -> bool:
    """Whether the rule needs more than the values and strategy at one infoset."""
    asks = rule.uses_own_reach or rule.last_iterate or bool(references(rule))
    return asks or needs_full_width(rule)


def with_references(rule: Rule, arrays: Mapping[str, jax.Array]) -> Rule:
    """The rule with these arrays in place of the policies in its fields."""
    return rule.unchecked(**arrays) if arrays else rule


def apply_rule(rule: Rule, state: RuleState, feedback: Feedback) -> tuple[jax.Array, RuleState]:
    """`Rule.update`, with its results checked and cast so that a loop can carry them."""
    output, like = rule.update(state, feedback), (feedback.values, state)
    expected, found = (jax.tree.map(jnp.shape, x) for x in (like, output))
    if found != expected:
        raise ValueError(
            f"{type(rule).__name__}.update must return (weights, state) "
            f"of the shapes {expected}, not {found}"
        )
    cast: tuple[jax.Array, RuleState] = jax.tree.map(
        lambda new, old: jnp.asarray(new, old.dtype), output, like
    )
    return cast


def regrets_leaf(rule: Rule) -> int | None:
    """Which leaf of the rule's state holds its regrets, if any."""
    found: list[int | None] = [None]

    def find(zeros: jax.Array) -> None:
        # Each leaf is made a new object, since `init` may return the same zeros several times.
        state = jax.tree.map(jnp.copy, rule.init(zeros))
        if (regrets := rule.regrets(state)) is None:
            return
        leaves = enumerate(jax.tree.leaves(state))
        found[0] = next((i for i, x in leaves if x is regrets and x.shape == zeros.shape), None)
        if found[0] is None:
            raise ValueError(
                f"{type(rule).__name__}.regrets must return one of the state's [action, infoset] "
                "arrays as it is"
            )

    jax.eval_shape(find, jax.ShapeDtypeStruct((3, 2), "float32"))
    return found[0]


def no_regrets(purpose: str) -> ValueError:
    """The error for a rule that does not say where its regrets are."""
    return ValueError(
        f"{purpose} needs a rule that keeps regrets. If yours does, give it a method "
        "`def regrets(self, state)` that returns that array of its state"
    )


class _RegretRule(Rule):
    """A rule whose state is R, and whose fields are all numbers or schedules."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_hyperparameter(name, value)

    def regrets(self, state: jax.Array) -> jax.Array:
        return state


class RegretMatching(_RegretRule):
    """R = R + r. The rule of `cfr` and `regret_matching` (Hart and Mas-Colell, 2000)."""

    rests_when_unreached = True

    def update(self, state: jax.Array, feedback: Feedback) -> tuple[jax.Array, jax.Array]:
        regrets = state + feedback.regrets
        return regrets, regrets


class RegretMatchingPlus(_RegretRule):
    """R = (R + r)+. The rule of `cfr_plus` (Tammelin, 2014)."""

    rests_when_unreached = True

    def update(self, state: jax.Array, feedback: Feedback) -> tuple[jax.Array, jax.Array]:
        regrets = jnp.maximum(state + feedback.regrets, 0)
        return regrets, regrets


class Discounted(_RegretRule):
    """R = (R + r) d(t, alpha) where positive, else (R + r) d(t, beta), for d = t^a / (t^a + 1).

    The rule of `dcfr` and `linear_cfr` (Brown and Sandholm, 2019).

    Attributes:
        alpha: the power that discounts positive regrets; the larger, the less.
        beta: the same for negative regrets. At 0 they halve in each iteration.
    """

    alpha: Hyperparameter
    beta: Hyperparameter

    rests_when_unreached = True

    def update(self, state: jax.Array, feedback: Feedback) -> tuple[jax.Array, jax.Array]:
        t, alpha, beta = feedback.iteration, feedback.at(self.alpha), feedback.at(self.beta)
        return _discounted(state + feedback.regrets, _discount(t, alpha), _discount(t, beta))


class ConstantDiscounted(_RegretRule):
    """R = (R + r) d(t, alpha) where positive, else (R + r) keep. The rule of `constant_dcfr`.

    Attributes:
        alpha: as in `Discounted`.
        keep: the share of a negative regret that is kept in each iteration.
    """

    alpha: Hyperparameter
    keep: Hyperparameter

    rests_when_unreached = True

    def update(self, state: jax.Array, feedback: Feedback) -> tuple[jax.Array, jax.Array]:
        positive = _discount(feedback.iteration, feedback.at(self.alpha))
        return _discounted(state + feedback.regrets, positive, feedback.at(self.keep))


class DiscountedPlus(_RegretRule):
    """R = (R w + r)+, with w = (t-1)^alpha / ((t-1)^alpha + 1.5).

    The rule of `dcfr_plus` (Xu et al., 2024).

    Attributes:
        alpha: the power that discounts old regrets; the larger, the less.
    """

    alpha: Hyperparameter

    rests_when_unreached = True

    def update(self, state: jax.Array, feedback: Feedback) -> tuple[jax.Array, jax.Array]:
        kept = _discount(feedback.iteration - 1, feedback.at(self.alpha), offset=1.5)
        regrets = jnp.maximum(state * kept + feedback.regrets, 0)
        return regrets, regrets


class Predictive(_RegretRule):
    """R = (R + r)+, and play by R + optimism r.

    The rule of `pcfr_plus` (Farina, Kroer and Sandholm, 2021) and `sapcfr_plus`.

    Attributes:
        optimism: the share of the last regret that is expected to come again.
    """

    optimism: Hyperparameter

    rests_when_unreached = True

    def update(self, state: jax.Array, feedback: Feedback) -> tuple[jax.Array, jax.Array]:
        regrets = jnp.maximum(state + feedback.regrets, 0)
        return regrets + feedback.at(self.optimism) * feedback.regrets, regrets


class PredictiveDiscounted(_RegretRule):
    """R = (R d(t-1, alpha) + r)+, and play by R d(t, alpha) + r, for d = t^a / (t^a + 1).

    The rule of `pdcfr_plus` (Xu et al., 2024).

    Attributes:
        alpha: the power that discounts old regrets; the larger, the less.
    """

    alpha: Hyperparameter

    rests_when_unreached = True

    def update(self, state: jax.Array, feedback: Feedback) -> tuple[jax.Array, jax.Array]:
        t, alpha = feedback.iteration, feedback.at(self.alpha)
        regrets = jnp.maximum(state * _discount(t - 1, alpha) + feedback.regrets, 0)
        return regrets * _discount(t, alpha) + feedback.regrets, regrets


class Multiplicative(_RegretRule):
    """R = (R + (s + 1/t) w r)+ (d + inertia s (1 - d)), where s is the strategy.

    The rule of `multiplicative_cfr_plus`. Here d = t^alpha / (t^alpha + discount), and w is 1 where
    r is positive, and elsewhere t^0.5 / (t^0.5 + damping).

    Attributes:
        alpha: the power by which the discount fades.
        discount: how much of the old regrets is forgotten; at 0, nothing.
        inertia: the share of the discount that an action is spared if it is always played.
        damping: how much less a negative regret counts than a positive one; at 0, no less.
    """

    alpha: Hyperparameter
    discount: Hyperparameter
    inertia: Hyperparameter
    damping: Hyperparameter

    rests_when_unreached = False  # its discount differs by action

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_hyperparameter(name, value, least=0)

    def update(self, state: jax.Array, feedback: Feedback) -> tuple[jax.Array, jax.Array]:
        t, played, new = feedback.iteration, feedback.strategy, feedback.regrets
        negative = _discount(t, 0.5, feedback.at(self.damping))
        kept = _discount(t, feedback.at(self.alpha), feedback.at(self.discount))
        spared = feedback.at(self.inertia) * (1 - kept)
        step = (played + 1 / t) * new * jnp.where(new > 0, 1, negative)
        regrets = jnp.maximum(state + step, 0) * (kept + spared * played)
        return regrets, regrets


class RewardTransformed(Rule):
    """R = (R + r)+, on immediate values less mu (x - x_ref), where x is the own realization plan.

    The rule of `rtcfr_plus` (Meng et al., 2025). The state is R and x_ref, and the answer is the
    last iterate.

    Attributes:
        mu: the strength of the pull towards x_ref, in payoff units.
        period: x_ref becomes x in the first iteration, and again after every so many.
    """

    mu: Hyperparameter
    period: Hyperparameter

    last_iterate = True
    uses_own_reach = True

    def __post_init__(self) -> None:
        check_hyperparameter("mu", self.mu, least=0)
        check_hyperparameter("period", self.period, least=1)

    def init(self, zeros: jax.Array) -> _RegretsAndPlan:
        return zeros, zeros

    def start(self, strategy: jax.Array) -> _RegretsAndPlan:
        # With no regrets, the second iteration would forget the start.
        first = jnp.ones((), strategy.dtype)
        weight = value_at(self.mu, first) * value_at(self.period, first)
        return weight * strategy, jnp.zeros_like(strategy)

    def backup(self, state: _RegretsAndPlan, feedback: Feedback) -> jax.Array:
        return self._transformed(state[1], feedback)[0].expected

    def update(
        self, state: _RegretsAndPlan, feedback: Feedback
    ) -> tuple[jax.Array, _RegretsAndPlan]:
        transformed, reference = self._transformed(state[1], feedback)
        regrets = jnp.maximum(state[0] + transformed.regrets, 0)
        return regrets, (regrets, reference)

    def regrets(self, state: _RegretsAndPlan) -> jax.Array:
        return state[0]

    def _transformed(self, reference: jax.Array, feedback: Feedback) -> tuple[Feedback, jax.Array]:
        """The feedback with the pull in its values, and this iteration's x_ref."""
        assert feedback.own_reach is not None
        plan = feedback.own_reach * feedback.strategy
        is_due = (feedback.iteration - 1) % feedback.at(self.period) < 1
        reference = jnp.where(is_due, plan, reference)
        values = feedback.values - feedback.at(self.mu) * (plan - reference)
        expected = expectation(values, feedback.strategy, feedback.mask)
        return feedback._replace(values=values, expected=expected), reference


def _discounted(
    regrets: jax.Array, positive: jax.Array, negative: jax.Array
) -> tuple[jax.Array, jax.Array]:
    regrets *= jnp.where(regrets > 0, positive, negative)
    return regrets, regrets


def _discount(t: jax.Array, power: jax.Array | float, offset: jax.Array | float = 1.0) -> jax.Array:
    # This form of t^power / (t^power + offset) cannot overflow, and allows an infinite power.
    # At t = 0 there are no regrets to discount, and 0^-power would make gradients NaN.
    return 1 / (1 + offset * jnp.maximum(t, 1) ** -power)
