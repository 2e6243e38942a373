"""Expectimax and its relatives. Every search takes its one backward step from `backup`.

There is a traversal for each way in which the states can be held:

- Array rules to a depth: `dense` (with `frames`, `children` and `horizon`) takes chunks of nodes,
  and `pruning` (with `windows`) one node at a time. `roots` compiles either. `pure` is the entry
  under `jit`; `lookahead` and `hidden` are the host's, through `limits` and `estimates`.
- A graph of states: `exact` lists it by `states`, lays it out by `plan`, sweeps it by `iteration`
  and bounds the error by `accuracy`.
- A compiled tree: `sweep`, entered by `trees` under `jit` and by `tables` from the host.
- Python's and OpenSpiel's states: `walking`.

The first two take their game through `entering`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
