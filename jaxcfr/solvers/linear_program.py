"""The sequence form as SciPy matrices, and the exact solution of two-player constant-sum games."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from jaxcfr.compiling.decisions import Decisions, Floats
from jaxcfr.evaluation.host import evaluate
from jaxcfr.game import Game
from jaxcfr.loading import load
from jaxcfr.policy import Policy

_MAX_ENTRIES = 500_000


class SequenceForm(NamedTuple):
    """A game's sequence form. Each field has one item per player.

    A vector x over a player's sequences is a strategy if x >= 0 and `constraints @ x` is
    (1, 0, ..., 0). With two players, player i expects `x @ payoffs[i] @ y`.
    """

    payoffs: tuple[Any, ...]  # an axis per player: `csr_array` for two players, else `coo_array`
    constraints: tuple[Any, ...]  # `csr_array` [1 + infoset, sequence]
    sequences: tuple[list[tuple[str, str] | None], ...]  # (infoset, action); None is the empty one


class ExactSolution(NamedTuple):
    """An equilibrium, and what exact best responses measure of it."""

    policy: Policy
    values: Floats
    nash_conv: float
    exploitability: float


def sequence_form(game: Any) -> SequenceForm:
    """The payoff and constraint matrices, with chance folded into the payoffs."""
    tree = load(game).master.tree.expanded
    shape = tuple(decisions.num_sequences for decisions in tree.players)
    payoffs = []
    for column in tree.payoffs.T:
        matrix = sparse.coo_array((tree.chance * column, tuple(tree.sequences.T)), shape, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        payoffs.append(matrix.tocsr() if len(shape) == 2 else matrix)
    names: list[list[tuple[str, str] | None]] = [
        [
            None,
            *(
                (name, a)
                for name, actions in zip(p.infosets, p.actions, strict=True)
                for a in actions
            ),
        ]
        for p in tree.players
    ]
    return SequenceForm(tuple(payoffs), tuple(map(_constraints, tree.players)), tuple(names))


def solve_exact(game: Any, *, max_entries: float = _MAX_ENTRIES) -> ExactSolution:
    """Solve a small two-player constant-sum game by one linear program, with HiGHS.

    Args:
        max_entries: the most non-zero entries of the payoff matrix to accept.
    """
    compiled: Game = load(game).master
    tree = compiled.tree
    if compiled.buckets is not None and not compiled.buckets.lossless:
        raise ValueError("an exact solution cannot keep to buckets: pass the game without them")
    if not tree.is_constant_sum:
        raise ValueError(
            f"an exact solution needs two players and constant sum; {tree.name} is not so"
        )
    (payoffs, _), (first, second), _ = sequence_form(compiled)
    if payoffs.nnz > max_entries:
        raise ValueError(
            f"{tree.name} has {payoffs.nnz:,} payoff entries, and the limit for an exact solution "
            f"is {max_entries:,.0f}: use CFR, or raise max_entries="
        )

    # Maximise v[0] over plans x and the opponent's infoset values v, where F'v <= A'x.
    # HiGHS's tolerances are absolute, so the typical entry is scaled to 1.
    scale = np.median(np.abs(payoffs.data)) if payoffs.nnz else 1.0
    num_plans, num_values = first.shape[1], second.shape[0]
    solution = optimize.linprog(
        c=-np.eye(1, num_plans + num_values, num_plans)[0],
        A_ub=sparse.hstack([-payoffs.T / scale, second.T]),
        b_ub=np.zeros(second.shape[1]),
        A_eq=sparse.hstack([first, sparse.csr_array((first.shape[0], num_values))]),
        b_eq=np.eye(1, first.shape[0])[0],
        bounds=[(0, None)] * num_plans + [(None, None)] * num_values,
        method="highs",
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    if not solution.success:
        raise ValueError(f"HiGHS could not solve {tree.name}: {solution.message}")

    plans = solution.x[:num_plans], -solution.ineqlin.marginals
    behaviour = []
    for decisions, plan in zip(tree.players, plans, strict=True):
        weights = np.zeros(decisions.shape)
        weights.flat[decisions.flat_position] = plan.clip(0) + 0.0
        behaviour.append(decisions.normalise(weights))
    policy = Policy(tuple(behaviour), compiled.origin)
    measured = evaluate(compiled, policy)
    return ExactSolution(policy, measured.values, measured.nash_conv, measured.exploitability)


def _constraints(decisions: Decisions) -> Any:
    """Row 0 fixes the empty sequence; each other row says that actions add up to their parent."""
    infosets, sequences = len(decisions.infosets), decisions.num_sequences
    rows = np.append(decisions.owner + 1, np.arange(infosets) + 1)
    columns = np.append(np.arange(sequences), decisions.parent)
    signs = np.append(np.ones(sequences), -np.ones(infosets))
    return sparse.csr_array((signs, (rows, columns)), (infosets + 1, sequences))
