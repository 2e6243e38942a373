"""Heads-up no-limit hold'em from the flop, turn or river."""
