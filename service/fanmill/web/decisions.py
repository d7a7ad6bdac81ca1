"""The routes that applications call."""

from collections.abc import Callable, Sequence
from typing import Annotated, Generic, TypeVar

from flask import Blueprint, Response
from msgspec import Meta, Raw, Struct

from fanmill.app.call import Call
from fanmill.app.decisions import alias, choose, reward
from fanmill.app.decisions.requests import (
    MAX_BATCH_ITEMS,
    AliasRequest,
    ChooseRequest,
    RewardRequest,
)
from fanmill.app.decisions.revisions import Revisions, RevisionsQuery, revisions
from fanmill.app.decisions.reward_records import Receipt
from fanmill.app.exchanges import RatedCurrencies, in_use
from fanmill.app.parsing import parse
from fanmill.domain.errors import Refusal
from fanmill.domain.values import Input
from fanmill.web.api import endpoint, respond
from fanmill.web.problems import Problem, of_refusal

blueprint = Blueprint("decisions", __name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


class Requests(Input, frozen=True):
    """A batch. Each item is validated alone, so that a wrong item fails only itself."""

    requests: Annotated[list[Raw], Meta(max_length=MAX_BATCH_ITEMS)]
    """Up to 1,000 bodies, each as the single route takes it."""


class Failure(Struct, frozen=True):
    error: Problem
    """Why this item of the batch was refused."""


class Results(Struct, Generic[Result], frozen=True):
    results: list[Result | Failure]
    """An answer or an error for each request, in the same order."""


@endpoint(blueprint, "POST", "/choose", role="browser")
def choose_one(call: Call, body: ChooseRequest) -> choose.Choice:
    """Choose an arm for a unit."""
    return choose.choose(call, body)


@endpoint(blueprint, "POST", "/choose/batch", role="browser")
def choose_batch(call: Call, body: Requests) -> Results[choose.Choice]:
    """Choose arms for up to 1,000 requests. An item's error stands in its place."""
    return _each(call, body, ChooseRequest, choose.choose_many)


@endpoint(blueprint, "POST", "/reward", role="browser")
def reward_one(call: Call, body: RewardRequest) -> Receipt:
    """Report what a unit did, to one experiment or by event."""
    return reward.reward(call, body)


@endpoint(blueprint, "POST", "/reward/batch", role="browser")
def reward_batch(call: Call, body: Requests) -> Results[Receipt]:
    """Report up to 1,000 rewards. An item's error stands in its place."""
    return _each(call, body, RewardRequest, reward.reward_many)


@endpoint(blueprint, "POST", "/alias", role="client", whole=True)
def alias_unit(call: Call, body: AliasRequest) -> alias.Alias:
    """Make two ids one unit in every experiment, as when a visitor logs in."""
    return alias.alias(call, body)


@endpoint(blueprint, "GET", "/revisions", role="browser", answer=Revisions)
def get_revisions(call: Call, query: RevisionsQuery) -> Response:
    """Give each experiment's revision. A choice may be reused while its own is still the one."""
    response = respond(revisions(call, query))
    response.cache_control.no_store = True
    return response


@endpoint(blueprint, "GET", "/currencies", role="client")
def list_currencies(call: Call) -> RatedCurrencies:
    """List the currencies that have a rate, so that a sender can check its amounts first."""
    service = call.service
    return RatedCurrencies(list(service.catalog.refresh().rates), in_use(service.database))


def _each(
    call: Call,
    batch: Requests,
    kind: type[Item],
    use_case: Callable[[Call, list[Item]], Sequence[Result | Refusal]],
) -> Results[Result]:
    items: list[Item | Refusal] = []
    for raw in batch.requests:
        try:
            items.append(parse(raw, kind, brief=True))
        except Refusal as refusal:
            items.append(refusal)
    valid = [item for item in items if not isinstance(item, Refusal)]
    answers = iter(use_case(call, valid) if valid else ())
    results = (item if isinstance(item, Refusal) else next(answers) for item in items)
    return Results([Failure(of_refusal(r)) if isinstance(r, Refusal) else r for r in results])
