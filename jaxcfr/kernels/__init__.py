"""The array layouts and the three kernels: down, payoff and up. Nothing here knows a solver."""
