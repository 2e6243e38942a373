"""The game catalogue. Each game is a function from its parameters to its initial state."""
