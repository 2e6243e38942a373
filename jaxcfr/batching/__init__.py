"""`sweep`: many runs side by side in one compiled program, and their table."""
