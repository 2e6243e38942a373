"""Cases for `features.py`: start-up, stating games, equilibria, search and solving."""

from features_case import Case, Input

import jaxcfr

NOTHING = (Input("", 1),)

CASES = [
    Case("--help", "", NOTHING, command="--help"),
    Case("games", "", NOTHING, lambda _: jaxcfr.game_names(), "games"),
    Case(
        "load a public tree",
        "sequences",
        (Input("leduc(ranks=4)", 1), Input("leduc(ranks=13)", 10)),
        jaxcfr.load,
        "info {}",
    ),
]
