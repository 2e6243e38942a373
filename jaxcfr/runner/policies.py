"""The policy that a user means by a result, a file, or any other form.

A warm start, a match and a re-solve all take their policies through here.
"""

import os
from typing import TypeAlias

from jaxcfr.evaluation.host import on_host
from jaxcfr.game import Game
from jaxcfr.policy import Policy, PolicyLike, uniform_policy
from jaxcfr.runner.result import Result
from jaxcfr.runner.treeless import TreelessResult
from jaxcfr.sampling.policy import SampledPolicy
from jaxcfr.storage.policy_files import load_policy
from jaxcfr.utils.output_files import PathLike

# A policy in any form, a result, a file's path, or "uniform".
PolicySource: TypeAlias = "PolicyLike | SampledPolicy | Result | TreelessResult | PathLike"


def given_policy(game: Game, source: PolicySource, by_bucket: bool = False) -> Policy:
    """A checked policy for this game.

    As with `host_policy`, its `game` may be a spot with fewer merged suits than this one.

    Args:
        by_bucket: whether the caller can read a policy that is kept by bucket.
    """
    if isinstance(source, Result | TreelessResult):
        source = source.policy
    if isinstance(source, SampledPolicy):
        source = source.to_policy(game)
    elif isinstance(source, str | os.PathLike):
        source = uniform_policy(game) if source == "uniform" else load_policy(game, source)
    return on_host(game, source, by_bucket)[1]
