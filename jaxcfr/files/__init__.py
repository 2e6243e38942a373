"""Checkpoints, exported policies and plots."""
