"""The named members of the CFR family: each is a rule and a weighting of the average.

Every number that they take may also be an optax schedule, but for those of sampling.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from jaxcfr.policy import Policy
from jaxcfr.sampling.solver import MonteCarlo
from jaxcfr.solvers import rules
from jaxcfr.solvers.cfr_br import CFRBestResponse, ZeroReach
from jaxcfr.solvers.pruning import PartialPruning, RegretPruning
from jaxcfr.solvers.settings import Hyperparameter
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.specs import solver_from
from jaxcfr.utils.checks import check_flag

# An update rule, or the spec or solver of a plain algorithm, which also brings its `gamma`.
RuleLike: TypeAlias = str | Solver | rules.Rule


def regret_matching(*, gamma: Hyperparameter = 0, alternating: bool = False) -> Solver:
    """Regret matching at every infoset, with all players updating at once, as first published.

    ```text
    R = R + r
    ```

    R is an action's cumulative regret, r this iteration's, and x+ is max(x, 0). Actions are played
    in proportion to R+.

    Args:
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Hart and Mas-Colell, "A Simple Adaptive Procedure Leading to Correlated Equilibrium",
        Econometrica, 2000.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.regret_matching(), iterations=100).exploitability < 0.03
        True
    """
    return Solver(rules.RegretMatching(), gamma, alternating, "regret-matching")


def cfr(*, gamma: Hyperparameter = 0, alternating: bool = True) -> Solver:
    """Counterfactual regret minimisation, with the iterates of OpenSpiel's `CFRSolver`.

    ```text
    r(I, a) = v(I, a) - sum over b of s(b | I) v(I, b)
    R = R + r
    ```

    v is the counterfactual value, s the current strategy and R the cumulative regret. Actions are
    played in proportion to their positive regrets. Unlike in the paper, updates alternate by
    default.

    Args:
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Zinkevich, Johanson, Bowling and Piccione, "Regret Minimization in Games with Incomplete
        Information", NIPS 2007.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.cfr(), iterations=100).exploitability < 0.01
        True
    """
    return Solver(rules.RegretMatching(), gamma, alternating, "cfr")


def cfr_plus(*, gamma: Hyperparameter = 1, alternating: bool = True) -> Solver:
    """CFR+, in which regrets never fall below 0, with the iterates of OpenSpiel's `CFRPlusSolver`.

    ```text
    R = (R + r)+
    ```

    R is an action's cumulative regret, r this iteration's, and x+ is max(x, 0). Actions are played
    in proportion to R+.

    Args:
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Tammelin, "Solving Large Imperfect Information Games Using CFR+", arXiv 1407.5042, 2014.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.cfr_plus(), iterations=100).exploitability < 0.002
        True
    """
    return Solver(rules.RegretMatchingPlus(), gamma, alternating, "cfr+")


def linear_cfr(*, gamma: Hyperparameter = 1, alternating: bool = True) -> Solver:
    """Linear CFR: iteration t has the weight t in the regrets, as in the average.

    ```text
    R = (R + r) t / (t + 1)
    ```

    R is an action's cumulative regret, r this iteration's, and x+ is max(x, 0). Actions are played
    in proportion to R+.

    Args:
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Brown and Sandholm, "Solving Imperfect-Information Games via Discounted Regret
        Minimization", AAAI 2019.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.linear_cfr(), iterations=100).exploitability < 0.002
        True
    """
    return Solver(rules.Discounted(1, 1), gamma, alternating, "linear")


def dcfr(
    alpha: Hyperparameter = 1.5,
    beta: Hyperparameter = 0,
    gamma: Hyperparameter = 2,
    *,
    alternating: bool = True,
) -> Solver:
    """Discounted CFR, which forgets early regrets.

    ```text
    R = (R + r) d(t, alpha) where R + r is positive
    R = (R + r) d(t, beta) elsewhere
    ```

    R is an action's cumulative regret, r this iteration's, and x+ is max(x, 0). Actions are played
    in proportion to R+. The discount is d(t, a) = t^a / (t^a + 1), with t counted from 1.

    Args:
        alpha: the power that discounts positive regrets; the larger, the less.
        beta: the same for negative regrets. At 0 they halve in each iteration.
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Brown and Sandholm, "Solving Imperfect-Information Games via Discounted Regret
        Minimization", AAAI 2019.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.dcfr(), iterations=100).exploitability < 0.002
        True
    """
    return Solver(rules.Discounted(alpha, beta), gamma, alternating, "dcfr")


def constant_dcfr(
    alpha: Hyperparameter = 1.3,
    keep: Hyperparameter = 0.7,
    gamma: Hyperparameter = 4,
    *,
    alternating: bool = True,
) -> Solver:
    """DCFR that keeps a constant share of negative regrets.

    ```text
    R = (R + r) d(t, alpha) where R + r is positive
    R = (R + r) keep elsewhere
    ```

    R is an action's cumulative regret, r this iteration's, and x+ is max(x, 0). Actions are played
    in proportion to R+. The discount is d(t, a) = t^a / (t^a + 1), with t counted from 1. The
    paper's beta=0 is keep=0.5; the defaults here are tuned on hold'em.

    Args:
        alpha: the power that discounts positive regrets; the larger, the less.
        keep: the share of a negative regret that is kept in each iteration.
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Brown and Sandholm, "Solving Imperfect-Information Games via Discounted Regret
        Minimization", AAAI 2019.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.constant_dcfr(), iterations=100).exploitability < 0.004
        True
    """
    return Solver(rules.ConstantDiscounted(alpha, keep), gamma, alternating, "constant-dcfr")


def dcfr_plus(
    alpha: Hyperparameter = 1.5, gamma: Hyperparameter = 4, *, alternating: bool = True
) -> Solver:
    """DCFR+: CFR+ with discounted regrets.

    ```text
    R = (R w + r)+, with w = (t-1)^alpha / ((t-1)^alpha + 1.5)
    ```

    R is an action's cumulative regret, r this iteration's, and x+ is max(x, 0). Actions are played
    in proportion to R+. The 1.5 is that of the authors' code.

    Args:
        alpha: the power that discounts positive regrets; the larger, the less.
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Xu et al., arXiv 2404.13891, 2024.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.dcfr_plus(), iterations=100).exploitability < 0.002
        True
    """
    return Solver(rules.DiscountedPlus(alpha), gamma, alternating, "dcfr+")


def pcfr_plus(*, gamma: Hyperparameter = 2, alternating: bool = True) -> Solver:
    """Predictive CFR+, which plays as if the last regret will come again.

    ```text
    R = (R + r)+
    play in proportion to (R + r)+
    ```

    R is an action's cumulative regret, r this iteration's, and x+ is max(x, 0).

    Args:
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Farina, Kroer and Sandholm, "Faster Game Solving via Predictive Blackwell Approachability",
        AAAI 2021.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.pcfr_plus(), iterations=100).exploitability < 0.001
        True
    """
    return Solver(rules.Predictive(1), gamma, alternating, "pcfr+")


def sapcfr_plus(
    optimism: Hyperparameter = 1 / 3, gamma: Hyperparameter = 2, *, alternating: bool = True
) -> Solver:
    """Predictive CFR+ that trusts only a part of its prediction. It is the default of `solve`.

    ```text
    R = (R + r)+
    play in proportion to (R + optimism r)+
    ```

    R is an action's cumulative regret, r this iteration's, and x+ is max(x, 0).

    Args:
        optimism: the share of the last regret that is expected to come again.
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        arXiv 2503.12770, 2025.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.sapcfr_plus(), iterations=100).exploitability < 0.001
        True
    """
    return Solver(rules.Predictive(optimism), gamma, alternating, "sapcfr+")


def pdcfr_plus(
    alpha: Hyperparameter = 2.3, gamma: Hyperparameter = 5, *, alternating: bool = True
) -> Solver:
    """Predictive DCFR+.

    ```text
    R = (R d(t-1, alpha) + r)+
    play in proportion to (R d(t, alpha) + r)+
    ```

    R is an action's cumulative regret, r this iteration's, and x+ is max(x, 0). The discount is
    d(t, a) = t^a / (t^a + 1), with t counted from 1.

    Args:
        alpha: the power that discounts positive regrets; the larger, the less.
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Xu et al., arXiv 2404.13891, 2024.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.pdcfr_plus(), iterations=100).exploitability < 0.001
        True
    """
    return Solver(rules.PredictiveDiscounted(alpha), gamma, alternating, "pdcfr+")


def multiplicative_cfr_plus(
    alpha: Hyperparameter = 1.3,
    discount: Hyperparameter = 5,
    inertia: Hyperparameter = 1 / 3,
    damping: Hyperparameter = 8,
    gamma: Hyperparameter = 4,
    *,
    alternating: bool = True,
) -> Solver:
    """Discounted CFR+ whose steps grow with an action's probability. It is hold'em's default.

    ```text
    R = (R + (s + 1/t) w r)+ (d + inertia s (1 - d))
    d = t^alpha / (t^alpha + discount)
    w = 1 where r is positive, and t^0.5 / (t^0.5 + damping) elsewhere
    ```

    R is an action's cumulative regret, r this iteration's, s the probability that it was played
    with, and x+ is max(x, 0). Actions are played in proportion to R. The factor s moves each
    probability in proportion to itself, as multiplicative weights do, and 1/t lets a dropped action
    come back. With w below 1, regrets that swing both ways raise R, which damps the swings.

    The form and the defaults come from a search on hold'em, and there is no proof that it
    converges. A reported exploitability is exact all the same.

    Args:
        alpha: the power by which the discount fades.
        discount: how much of the old regrets is forgotten; at 0, nothing.
        inertia: the share of the discount that an action is spared if it is always played.
        damping: how much less a negative regret counts than a positive one; at 0, no less.
        gamma: iteration t has the weight t^gamma in the average policy.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        It changes DCFR+: Xu et al., arXiv 2404.13891, 2024.

    Examples:
        >>> solver = jaxcfr.multiplicative_cfr_plus()
        >>> jaxcfr.solve("kuhn", solver, iterations=100).exploitability < 0.002
        True
    """
    rule = rules.Multiplicative(alpha, discount, inertia, damping)
    return Solver(rule, gamma, alternating, "multiplicative-cfr+")


def rtcfr_plus(
    mu: Hyperparameter = 1e-3,
    period: Hyperparameter = 100,
    *,
    start: Policy | None = None,
    alternating: bool = True,
) -> Solver:
    """CFR+ with a reward transformation, whose answer is its last iterate and not an average.

    ```text
    u = u - mu (x - x_ref)
    R = (R + r)+
    ```

    u is the immediate value of a player's sequence, x their realization plan, R an action's
    cumulative regret, r this iteration's under the changed values, and R+ is max(R, 0). The
    reference x_ref becomes x every `period` iterations, and the regrets are never reset.

    Args:
        mu: the strength of the pull towards the reference. It is in payoff units, so the best
            value depends on the game.
        period: the iterations for which a reference stays.
        start: the first policy and reference; by default uniform play. Its regrets start at `mu`
            times `period` times its probabilities, so that a good policy is not thrown away.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Meng et al., NeurIPS 2025.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.rtcfr_plus(0.1), iterations=5000).exploitability < 1e-9
        True
    """
    return Solver(rules.RewardTransformed(mu, period), 0, alternating, "rtcfr+", start=start)


def cfr_br(rule: RuleLike = "cfr", seat: int | None = None) -> Solver:
    """CFR-BR: one player, or each, learns against an exact best response.

    ```text
    s_other = a best response to s_learner, with ties split evenly
    the learner's rule sees the values of (s_learner, s_other)
    ```

    It needs two players and constant sum. In a game with buckets only the learner keeps to them, so
    it finds the least exploitable policy that they can express.

    Args:
        rule: the update rule: a `Rule`, or the spec or solver of a plain algorithm such as
            `"cfr+"`, which also brings its `gamma`.
        seat: the one player who learns, while the other's policy is the mean of its responses. With
            None each learns, against a responder of its own.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Johanson, Bard, Burch and Bowling, "Finding Optimal Abstract Strategies in Extensive-Form
        Games", AAAI 2012.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.cfr_br(), iterations=100).exploitability < 0.03
        True
    """
    return CFRBestResponse(*_learning(rule), name="cfr-br", seat=seat)


def zero_reach(rule: RuleLike = "cfr", *, guard: bool = False, alternating: bool = True) -> Solver:
    """CFR with a best response wherever a player's own reach is zero, which no opponent can see.

    ```text
    v(I) = max over a of v(I, a) where the player's own reach is 0
    v(I) = the strategy's mean of v(I, a) elsewhere
    ```

    An action that was dropped can then come back sooner. It needs two players and constant sum.

    Args:
        rule: the update rule: a `Rule`, or the spec or solver of a plain algorithm such as
            `"cfr+"`, which also brings its `gamma`.
        guard: respond only below an action whose regret is at most minus its infoset's range of
            payoffs, as the paper does, so that one iteration cannot bring the action back.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Brown and Sandholm, "Regret-Based Pruning in Extensive-Form Games", NIPS 2015, section 3.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.zero_reach(), iterations=100).exploitability < 0.01
        True
    """
    return ZeroReach(*_learning(rule), alternating, "zero-reach", guard)


def partial_pruning(
    rule: RuleLike = "cfr",
    *,
    plus: bool = False,
    threshold: Hyperparameter = 25,
    alternating: bool = True,
) -> Solver:
    """The iterates of any rule, to rounding, skipping what the other players do not reach.

    ```text
    v(I, a) = sum over terminals z of reach_others(z) payoff(z), leaving out reach_others(z) = 0
    ```

    Unlike in the papers, it skips only what has had no reach for a long time, and only in `solve`
    and where that saves time. It skips nothing under a rule without `rests_when_unreached`.

    Args:
        rule: the update rule: a `Rule`, or the spec or solver of a plain algorithm such as
            `"sapcfr+"`, which also brings its `gamma`.
        plus: the same as `rule="cfr+"`.
        threshold: the fewest iterations between two choices of what to skip.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Brown and Sandholm, "Regret-Based Pruning in Extensive-Form Games", NIPS 2015, where it is
        the baseline.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.partial_pruning(), iterations=100).exploitability < 0.01
        True
    """
    learning = _learning(_or_plus(rule, plus, "cfr+"))
    return PartialPruning(*learning, alternating, "partial-pruning", threshold)


def rbp(
    rule: RuleLike = "cfr",
    *,
    plus: bool = False,
    threshold: Hyperparameter = 25,
    caution: Hyperparameter = 1,
    alternating: bool = True,
) -> Solver:
    """Regret-based pruning: partial pruning that also skips actions of very negative regret.

    ```text
    an action is pruned for the next n iterations if it is not played, and
        R + 3 caution n reach_others(I) payoff_range(I) < 0
    ```

    R is the sum of its regrets, weighted as the average is. One best response then makes up for the
    iterations that it missed. Unlike in the paper, all actions are reviewed together, every
    n = 2 sqrt(t) iterations. It needs two players, constant sum, and a rule with
    `rests_when_unreached`.

    Args:
        rule: the update rule: a `Rule`, or the spec or solver of a plain algorithm such as
            `"sapcfr+"`, which also brings its `gamma`.
        plus: the same as `rule="cfr+"`.
        threshold: the fewest iterations between two reviews.
        caution: an action is pruned if its regret would stay negative through three times so many
            intervals between reviews, even if it gained the whole range of payoffs whenever it is
            reached. Less prunes more, but can slow convergence many times over.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Brown and Sandholm, "Regret-Based Pruning in Extensive-Form Games", NIPS 2015.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.rbp(), iterations=100).exploitability < 0.01
        True
    """
    learning = _learning(_or_plus(rule, plus, "cfr+"))
    return RegretPruning(*learning, alternating, "rbp", threshold, caution)


def brp(
    rule: RuleLike = "cfr",
    *,
    plus: bool = False,
    threshold: Hyperparameter = 25,
    caution: Hyperparameter = 1,
    alternating: bool = True,
) -> Solver:
    """Best-response pruning: skip actions that are bad even with a best response below them.

    ```text
    as `rbp`, with R = T best_response_value(I, a) - the sum over all T iterations of v(I)
    ```

    The best response is to the other player's average, so each review finds the regrets below a
    pruned action afresh. Unlike in the paper, their memory is not freed. It needs what `rbp` does.

    Args:
        rule: the update rule: a `Rule`, or the spec or solver of a plain algorithm such as
            `"sapcfr+"`, which also brings its `gamma`.
        plus: the same as `rule="cfr+(gamma=0)"`, with a uniform average as in the paper.
        threshold: the fewest iterations between two reviews.
        caution: an action is pruned if its regret would stay negative through three times so many
            intervals between reviews, even if it gained the whole range of payoffs whenever it is
            reached. Less prunes more, but can slow convergence many times over.
        alternating: whether each player already faces the new strategies of those before them.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Brown and Sandholm, "Reduced Space and Faster Convergence in Imperfect-Information Games via
        Pruning", ICML 2017.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.brp(), iterations=100).exploitability < 0.01
        True
    """
    learning = _learning(_or_plus(rule, plus, "cfr+(gamma=0)"))
    return RegretPruning(*learning, alternating, "brp", threshold, caution, whole_run=True)


def _or_plus(rule: RuleLike, plus: bool, meaning: str) -> RuleLike:
    check_flag("plus", plus)
    if plus and _learning(rule) != _learning("cfr"):  # a sweep gives even the default as a solver
        raise ValueError(f"plus stands for rule={meaning}, so give only one of the two")
    return meaning if plus else rule


def mccfr_external(
    rule: RuleLike = "linear",
    *,
    batch: int = 1024,
    seed: int = 0,
    baseline: bool | str = False,
    alternating: bool = True,
    max_infosets: int | None = None,
) -> MonteCarlo:
    """Monte Carlo CFR that tries every action of the traverser, and samples all other moves.

    ```text
    v(I, a) = the mean over a batch of reach_others(h) / q(h) times the sampled value of (h, a)
    ```

    A sampled value is weighted by the reach of chance and the other players, over the probability q
    that the history was sampled, which makes it an unbiased estimate of the counterfactual value.
    Here that weight is 1.

    Args:
        rule: the update rule: a `Rule`, or the spec or solver of a plain algorithm such as
            `"cfr+"`, which also brings its `gamma`.
        batch: the traversals for each player in an iteration, whose mean the rule sees.
        seed: with the iteration, it decides every draw.
        baseline: cut the variance with learned values (Schmid et al., 2019): `"history"` or True
            for one at each history, or `"infoset"` to share them among histories that the traverser
            cannot tell apart.
        alternating: whether each player already faces the new strategies of those before them.
        max_infosets: the most rows in the table of a run with no tree; by default 1 GB's worth.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Lanctot, Waugh, Zinkevich and Bowling, "Monte Carlo Sampling for Regret Minimization in
        Extensive Games", NIPS 2009.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.mccfr_external(), iterations=100).exploitability < 0.01
        True
    """
    options = {"batch": batch, "seed": seed, "baseline": baseline, "max_infosets": max_infosets}
    return _monte_carlo("external", rule, alternating, options)


def mccfr_outcome(
    rule: RuleLike = "linear",
    *,
    batch: int = 1024,
    seed: int = 0,
    exploration: float = 0.6,
    baseline: bool | str = False,
    alternating: bool = True,
    max_infosets: int | None = None,
) -> MonteCarlo:
    """Monte Carlo CFR that samples single lines of play, so that a game of any width fits.

    ```text
    v(I, a) = the mean over a batch of reach_others(h) / q(h) times the sampled value of (h, a)
    ```

    A sampled value is weighted by the reach of chance and the other players, over the probability q
    that the history was sampled, which makes it an unbiased estimate of the counterfactual value.

    Args:
        rule: the update rule: a `Rule`, or the spec or solver of a plain algorithm such as
            `"cfr+"`, which also brings its `gamma`.
        batch: the traversals for each player in an iteration, whose mean the rule sees.
        seed: with the iteration, it decides every draw.
        exploration: the share of uniform play in the traverser's moves.
        baseline: cut the variance with learned values (Schmid et al., 2019): `"history"` or True
            for one at each history, or `"infoset"` to share them among histories that the traverser
            cannot tell apart.
        alternating: whether each player already faces the new strategies of those before them.
        max_infosets: the most rows in the table of a run with no tree; by default 1 GB's worth.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Lanctot, Waugh, Zinkevich and Bowling, "Monte Carlo Sampling for Regret Minimization in
        Extensive Games", NIPS 2009.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.mccfr_outcome(), iterations=100).exploitability < 0.02
        True
    """
    options = {"batch": batch, "seed": seed, "baseline": baseline, "max_infosets": max_infosets}
    return _monte_carlo("outcome", rule, alternating, {**options, "exploration": exploration})


def mccfr_chance(
    rule: RuleLike = "linear",
    *,
    batch: int = 64,
    seed: int = 0,
    baseline: bool | str = False,
    alternating: bool = True,
    max_infosets: int | None = None,
) -> MonteCarlo:
    """Monte Carlo CFR that samples chance, and tries every action of every player.

    ```text
    v(I, a) = the mean over a batch of reach_others(h) / q(h) times the sampled value of (h, a)
    ```

    A sampled value is weighted by the reach of chance and the other players, over the probability q
    that the history was sampled, which makes it an unbiased estimate of the counterfactual value.

    Args:
        rule: the update rule: a `Rule`, or the spec or solver of a plain algorithm such as
            `"cfr+"`, which also brings its `gamma`.
        batch: the traversals for each player in an iteration, whose mean the rule sees.
        seed: with the iteration, it decides every draw.
        baseline: cut the variance with learned values (Schmid et al., 2019): `"history"` or True
            for one at each history, or `"infoset"` to share them among histories that the traverser
            cannot tell apart.
        alternating: whether each player already faces the new strategies of those before them.
        max_infosets: the most rows in the table of a run with no tree; by default 1 GB's worth.

    Returns:
        A solver, for `solve`, `sweep` or its own pure `init` and `step`.

    References:
        Lanctot, Waugh, Zinkevich and Bowling, "Monte Carlo Sampling for Regret Minimization in
        Extensive Games", NIPS 2009.

    Examples:
        >>> jaxcfr.solve("kuhn", jaxcfr.mccfr_chance(), iterations=100).exploitability < 0.02
        True
    """
    options = {"batch": batch, "seed": seed, "baseline": baseline, "max_infosets": max_infosets}
    return _monte_carlo("chance", rule, alternating, options)


def _monte_carlo(scheme: str, rule: RuleLike, alternating: bool, options: Any) -> MonteCarlo:
    return MonteCarlo(*_learning(rule), alternating, f"mccfr-{scheme}", scheme, **options)


def _learning(rule: RuleLike) -> tuple[rules.Rule, Hyperparameter]:
    """The rule and the weighting of a plain algorithm, for another method to build on."""
    solver = as_solver(rule)
    if type(solver) is not Solver:
        raise ValueError(f"rule must be an update rule such as cfr+ or dcfr, not {solver.name}")
    return solver.rule, solver.gamma


UPDATE_RULES: dict[str, Callable[..., Solver]] = {
    "regret-matching": regret_matching,
    "cfr": cfr,
    "cfr+": cfr_plus,
    "linear": linear_cfr,
    "dcfr": dcfr,
    "constant-dcfr": constant_dcfr,
    "dcfr+": dcfr_plus,
    "pcfr+": pcfr_plus,
    "sapcfr+": sapcfr_plus,
    "pdcfr+": pdcfr_plus,
    "multiplicative-cfr+": multiplicative_cfr_plus,
    "rtcfr+": rtcfr_plus,
}
ALGORITHMS: dict[str, Callable[..., Solver]] = {
    **UPDATE_RULES,
    "cfr-br": cfr_br,
    "zero-reach": zero_reach,
    "partial-pruning": partial_pruning,
    "rbp": rbp,
    "brp": brp,
    "mccfr-external": mccfr_external,
    "mccfr-outcome": mccfr_outcome,
    "mccfr-chance": mccfr_chance,
}


def as_solver(algorithm: str | Solver | rules.Rule) -> Solver:
    """The solver for a spec such as `"dcfr(alpha=2)"`, or for a rule."""
    return solver_from(algorithm, ALGORITHMS)
