"""Search of games with perfect information: expectimax, alpha-beta, and exact solutions.

The mover takes the action that is best in their own value, and chance takes the mean. Every search
gets that step from `backup.py`, and returns a `SearchResult`. Which function to call depends on how
the game is stated:

- Array rules, to a depth: `search`, `search_batch` and `search_hidden` from the host
  (`lookahead.py`, `limits.py`), and `expectimax` under `jit` (`pure.py`). They read the rules
  through `rules.py`, and run the loop in `dense.py` or, with pruning, that in `alpha_beta.py`.
- Array rules, exactly: `solve_states` (`repeating_states.py`) lists the distinct states
  (`state_graph.py`) and runs `value_iteration.py` on them.
- A compiled game: `tree_values` and `game_tree` (`compiled_trees.py`, `tree_layout.py`).
- Python or OpenSpiel states: `search_tree` (`python_states.py`) runs the walk in `state_walk.py`
  or, with pruning, that in `pruned_walk.py`.

Both searches with pruning take its arithmetic and its checks from `windows.py`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
