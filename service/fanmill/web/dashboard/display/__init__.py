"""Turning reports and events into what a template shows."""
