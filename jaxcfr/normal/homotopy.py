"""Equilibria for any number of players: a path of logit responses, then Newton's method.

The path (McKelvey and Palfrey, 1995; followed as in Turocy, 2005) starts from random logits, not
from uniform play, so that it does not branch in a symmetric game.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxcfr.normal.payoffs import average
from jaxcfr.normal.scaling import Floats

_MAX_STEPS = 2_000
_MAX_PRECISION = 1e12
_CORRECTIONS = 6
_ON_PATH = 1e-7
_NEWTON_STEPS = 60
_SOLVED = 1e-14
_UNUSED = 1e-12


class Landscape:
    """A game's action values as a function of one vector that holds every strategy in turn."""

    def __init__(self, unit: Floats) -> None:
        self._tables = unit
        ends = np.cumsum([0, *unit.shape[1:]])
        self._parts = [slice(*pair) for pair in itertools.pairwise(ends)]
        # [player, action]
        self._owns = np.repeat(np.eye(len(unit)), unit.shape[1:], axis=1)

    def split(self, profile: Floats) -> list[Floats]:
        return [profile[..., part] for part in self._parts]

    def normalised(self, weights: Floats) -> Floats:
        shares: Floats = weights / (self._owns @ weights @ self._owns)
        return shares

    def values(self, profile: Floats) -> tuple[Floats, Floats]:
        """Each action's value, and its `[action, action]` derivative by the probabilities."""
        strategies, slopes = self.split(profile), np.zeros((len(profile), len(profile)))
        for (p, rows), (q, columns) in itertools.permutations(enumerate(self._parts), 2):
            slopes[rows, columns] = average(self._tables[p], strategies, keep=[p, q])
        # The values are linear in each other player's strategy.
        return slopes @ profile / (len(strategies) - 1), slopes

    def polished(self, profile: Floats) -> Floats | None:
        """An equilibrium near the profile, by Newton's method on min(share, shortfall) = 0."""
        owns = self._owns
        best = np.array([own.max() for own in self.split(self.values(profile)[0])])
        for _ in range(_NEWTON_STEPS):
            values, slopes = self.values(profile)
            shortfall = best @ owns - values
            unused = profile < shortfall
            residual = np.append(np.minimum(profile, shortfall), owns @ profile - 1)
            if (worst := np.abs(residual).max()) < _SOLVED:
                return self.normalised(np.where(unused | (profile < _UNUSED), 0, profile))
            if not worst < 1e3:
                break
            idle = np.eye(len(profile), len(residual))
            top = np.where(unused[:, None], idle, np.hstack([-slopes, owns.T]))
            jacobian = np.vstack([top, np.hstack([owns, np.zeros((len(owns),) * 2)])])
            # Least squares, since equilibria that form a continuum make the system singular.
            step = np.linalg.lstsq(jacobian, residual)[0]
            profile, best = profile - step[: len(profile)], best - step[len(profile) :]
        return None

    def path(self, prior: Floats) -> Iterator[Floats]:
        """Profiles on the path from softmax(prior), each time that the precision has tripled."""
        # A point is the log-probabilities and log(1 + precision).
        point = np.append(np.log(self.normalised(np.exp(prior))), 0)
        tangent, stride, report = np.eye(len(point))[-1], 0.1, 3.0
        tangent = self._corrected(point, tangent, prior)[1]
        for _ in range(_MAX_STEPS):
            scale = _scale(point)
            new, turned = self._corrected(point + stride * scale * tangent, tangent, prior)
            if not (turned @ tangent > 0.95 and np.linalg.norm((new - point) / scale) < 2 * stride):
                if (stride := stride / 2) < 1e-10:
                    return
                continue
            point, tangent, stride = new, turned, min(1.5 * stride, 0.5)
            if point[-1] > report:
                yield np.exp(point[:-1])
                report = point[-1] + np.log(3)
            if not 0 <= point[-1] < np.log(_MAX_PRECISION):
                return

    @np.errstate(all="ignore")
    def _corrected(self, point: Floats, tangent: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """The nearby point of the path and the unit tangent there; a zero tangent on failure."""
        owns, last = self._owns, np.eye(len(point))[-1]
        for _ in range(_CORRECTIONS):
            logs, precision, scale = point[:-1], np.expm1(point[-1]), _scale(point)
            values, slopes = self.values(profile := np.exp(logs))
            # An action's logit is set against its player's likeliest, whose row says sum = 1.
            leaders = [part.start + logs[part].argmax() for part in self._parts]
            against = np.repeat(leaders, [part.stop - part.start for part in self._parts])
            rows = np.column_stack(
                [
                    np.eye(len(logs)) - precision * slopes * profile,
                    -(1 + precision) * values,
                    logs - prior - precision * values,
                ]
            )
            rows -= rows[against]
            rows[leaders] = np.column_stack([owns * profile, 0 * owns[:, 0], owns @ profile - 1])
            system = np.vstack([rows[:, :-1] * scale, tangent])
            try:
                step, turned = np.linalg.solve(system, np.c_[np.append(rows[:, -1], 0), last]).T
            except np.linalg.LinAlgError:
                break
            point = point - step * scale
            if np.abs(step).max() < _ON_PATH:
                return point, turned / np.linalg.norm(turned)
        return point, 0 * tangent


def _scale(point: Floats) -> Floats:
    """Steps are relative for the log-probabilities, which fall without bound on unused actions."""
    return np.append(np.maximum(1, -point[:-1]), 1)
