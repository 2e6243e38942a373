"""The driver above the pure solver: when to check, save and stop, and what to return."""
