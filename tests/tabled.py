"""Array rules that are all data, so that one compilation serves every game of a shape."""

import jax.numpy as jnp
import numpy as np

from jaxcfr import ArrayRules


class Tables(ArrayRules):
    """A game whose states are rows of tables."""

    movers: np.ndarray  # [state]
    allowed: np.ndarray  # [state, action]
    odds: np.ndarray  # [state, outcome]
    after: np.ndarray  # [state, action or outcome]
    paid: np.ndarray  # [state, action, player]
    worth: np.ndarray  # [state, player]: the payoffs, or twice the evaluation

    num_players = property(lambda self: self.worth.shape[1])
    bounds = property(lambda self: (-4, 4))

    def initial(self):
        return jnp.int32(0)

    def player(self, state):
        return self.movers[state]

    def legal(self, state):
        return self.allowed[state]

    def child(self, state, action):
        return self.after[state, action]

    def rewards(self, state, action):
        return self.paid[state, action]

    def chance(self, state):
        return self.odds[state]

    chance_child = child

    def payoffs(self, state):
        return self.worth[state]

    def evaluate(self, state):
        return self.worth[state] / 2
