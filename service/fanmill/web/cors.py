"""CORS for the client routes."""

from flask import Flask


def register(app: Flask, origins: frozenset[str]) -> None:
    """Allow browsers at `origins`."""
