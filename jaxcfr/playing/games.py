"""Choose the array rules for a compiled game."""

from typing import Any

from jaxcfr.compiling.public import PublicTree
from jaxcfr.holdem.outline import SpotOutline
from jaxcfr.loading import load
from jaxcfr.playing.hands import PublicRules
from jaxcfr.playing.spots import SpotRules
from jaxcfr.playing.tables import CompiledRules, TreeRules


def as_rules(game: Any) -> CompiledRules:
    """Any game that `load` takes, as array rules that also know their places in a `Policy`.

    Call this on the host. The result holds NumPy arrays, and is a pytree to pass to `jit`.
    """
    compiled = load(game).master
    if compiled.tree.list_histories is None:
        raise ValueError(f"{compiled.name} cannot be played out: it has only a sequence form")
    if isinstance(compiled.tree, SpotOutline):
        return SpotRules.of(compiled, compiled.tree.plan)
    if isinstance(compiled.tree, PublicTree):
        return PublicRules.of(compiled, compiled.tree)
    return TreeRules.of(compiled)
