"""Fanmill: an A/B-testing service that finishes its experiments by itself.

The public surface is the HTTP API and the `fanmill` command. The modules of this package are
internal; programs use the `fanmill-client` distribution.
"""
