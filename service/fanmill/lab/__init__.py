"""Simulating, planning and replaying experiments, on the code that serves them."""
