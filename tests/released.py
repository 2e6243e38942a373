"""The runs behind the files in data/released, which released versions wrote. Never rewrite them."""

from pathlib import Path
from typing import NamedTuple

import jaxcfr
from jaxcfr.holdem import Spot

FOLDER = Path(__file__).parent / "data" / "released"
SMALL = "goofspiel(cards=3,order=random)"
LOCKS = {"": {"AdAc": {"check": 1}}, "check check 2h": {"KK": {"check": 0.25, "allin": 0.75}}}


def turn(**changes):
    """Diamonds and clubs are merged."""
    return Spot("Kh9h5h3s", 100, 50, "AA,KK:0.5", "QQ,76s", "a", **changes)


class Run(NamedTuple):
    game: object
    algorithm: str | None
    dtype: str | None = None
    buckets: str | None = None
    tree: bool = True

    def load(self):
        if self.buckets:
            return jaxcfr.abstract(self.game, self.buckets)
        return jaxcfr.load(self.game) if self.tree else self.game


# Each stopped after 6 iterations. expected.json has what its version measured then, and after 12.
RUNS = {
    "float32-v1.npz": Run("kuhn", "dcfr(alpha=1.7,beta=-inf)", "float32"),
    "predictive-v1.npz": Run("kuhn", "pdcfr+"),
    "pruning-v1.npz": Run("kuhn", "rbp"),
    "responding-v1.npz": Run("kuhn", "cfr-br"),
    "sampled-v1.npz": Run("kuhn", "mccfr-outcome(batch=16,baseline=true,seed=3)"),
    "buckets-v1.npz": Run("leduc", "cfr+", buckets="lossless"),
    "turn-buckets-v1.npz": Run(turn(), "cfr", buckets="strength(count=2)"),
    "merged-v1.npz": Run(turn(), None),
    "locked-v1.npz": Run(turn(locks=LOCKS), None),
    "treeless-v1.npz": Run(SMALL, "mccfr-outcome(batch=256)", tree=False),
}

# These stopped after 405, between reviews and with much pruned, and were resumed to 810.
PRUNED = {
    "partial-v1.npz": Run("leduc(raises=1)", "partial-pruning(plus=true,threshold=4)"),
    "rbp-v1.npz": Run("leduc(raises=1)", "rbp(plus=true,threshold=4)"),
    "brp-v1.npz": Run("leduc(raises=1)", "brp(threshold=4)"),
}
