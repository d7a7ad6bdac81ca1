"""Experiments, arms, rewards and assignment. No I/O."""
