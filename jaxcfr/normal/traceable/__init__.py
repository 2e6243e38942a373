"""Small functions of payoff arrays, which work under `jit` and `vmap` in the caller's precision.

Their results have fixed shapes, and they import nothing from `normal.host` or `jaxcfr.exact`.

- `payoffs`: expected payoffs, regrets, best responses, pure equilibria and simple dominance.
- `dominance`: iterated dominance by single actions.
- `supports`, `lemke_howson`, `extreme`: three ways to the equilibria of a two-player game.
- `precision`, `derivatives`: the float64 arithmetic and the gradients that those three share.
- `learning`, `descent`: regret matching, fictitious play, and exploitability descent.
"""
