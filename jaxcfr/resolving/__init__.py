"""Re-solve a subgame from a blueprint, by building a gadget game for the engine to solve."""
