"""Monte Carlo CFR: one batched traversal, for compiled games and for array rules with no tree."""
