"""Replaying a past test from its file."""
