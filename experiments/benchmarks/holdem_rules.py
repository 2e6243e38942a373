"""Count the iterations that update rules take on random hold'em spots."""

import argparse

import numpy as np
from suite import print_markdown

import jaxcfr
from jaxcfr.holdem import Spot

TARGETS = np.array([5e-3, 1e-3, 2e-4])  # shares of the pot
WIDE = [
    "22+,A2s+,K7s+,Q9s+,J9s+,T8s+,98s,87s,76s,A9o+,KTo+,QTo+,JTo",
    "TT-22,AQs-A2s,K2s+,Q4s+,J6s+,T6s+,96s+,85s+,74s+,64s+,AJo-A5o,K9o+,Q9o+,J9o+,T9o",
    "55+,A2s+,K9s+,QTs+,JTs,T9s,98s:0.5,ATo+,KJo+:0.5",
    "JJ-22,AQs-A8s,A5s,KTs+,QTs+,J9s+,T9s,98s,87s,76s:0.5,65s:0.5,AQo,KQo:0.5",
]
NARROW = ["TT+,AJs+,A5s,KQs,AQo+", "QQ-77,ATs+,KJs+,QJs,JTs,T9s,AQo:0.5"]
# Per street: the cards on the board, the ranges, the most bet sizes and the deepest stack in pots.
STREETS = {"river": (5, WIDE, 3, 10), "turn": (4, WIDE, 2, 6), "flop": (3, NARROW, 1, 4)}


def random_spot(street: str, seed: int) -> Spot:
    random, (cards, ranges, sizes, depth) = np.random.default_rng(seed), STREETS[street]
    deck = [rank + suit for rank in "23456789TJQKA" for suit in "cdhs"]
    board, pot = "".join(random.choice(deck, cards, replace=False)), int(random.integers(40, 300))
    bets = random.choice([25, 33, 50, 66, 75, 100, 150], sizes, replace=False)
    oop, ip = map(str, random.choice(ranges, 2, replace=False))
    stack, raises = int(pot * random.uniform(1.5, depth)), str(random.choice(["3x", "60%", "a"]))
    return Spot(board, pot, stack, oop, ip, ",".join(f"{x}%" for x in bets), raises)


def iterations_to_targets(game: jaxcfr.Game, pot: int, algorithm: str, most: int) -> list[float]:
    """Interpolated between checks on logarithmic axes, and `most` for a target that is missed."""
    history = jaxcfr.solve(game, algorithm, most, target=TARGETS[-1] * pot).history
    counts, errors = np.log([(c.iteration, c.exploitability / pot) for c in history[1:]]).T
    return list(np.exp(np.interp(-np.log(TARGETS), -np.minimum.accumulate(errors), counts)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("street", choices=STREETS)
    parser.add_argument("algorithms", nargs="+", help="ratios are to the first")
    parser.add_argument("--spots", type=int, default=8)
    parser.add_argument("--most", type=int, default=5000, help="the iterations at which a run ends")
    options = parser.parse_args()
    counts = []
    for seed in range(options.spots):
        game = jaxcfr.load(spot := random_spot(options.street, seed))
        counts.append(
            [iterations_to_targets(game, spot.pot, x, options.most) for x in options.algorithms]
        )
        print(spot.board, np.round(counts[-1]).tolist(), flush=True)
    means, ratios = np.exp(np.log(counts).mean(0)), np.divide(counts, np.array(counts)[:, :1])
    rows = [
        [f"`{name}`", *(f"{x:,.0f}" for x in mean), f"{own.min():.2f} to {own.max():.2f}"]
        for name, mean, own in zip(options.algorithms, means, ratios[..., 1].T, strict=True)
    ]
    header = ["", *(f"{100 * x:g}%" for x in TARGETS), "ratios at 0.1%"]
    print_markdown("Geometric mean of the iterations to a share of the pot", header, rows)


if __name__ == "__main__":
    main()
