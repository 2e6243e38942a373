"""Head-to-head matches between two policies: exact, simulated, and what the result proves."""
