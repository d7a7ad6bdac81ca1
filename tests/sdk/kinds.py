"""Runs a test with both clients."""

import asyncio
import inspect

import pytest

from fanmill_client import AsyncClient, Client


class Awaited:
    """An `AsyncClient` behind `Client`'s face, so that one test holds both to one behaviour."""

    def __init__(self, *arguments, **options):
        self._client = AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        member = getattr(self._client, name)
        if not inspect.iscoroutinefunction(member):
            return member
        return lambda *arguments, **options: asyncio.run(member(*arguments, **options))


both_clients = pytest.mark.parametrize("kind", [Client, Awaited], ids=["sync", "async"])
