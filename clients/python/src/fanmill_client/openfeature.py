"""An OpenFeature provider for Fanmill. It needs the extra: `fanmill-client[openfeature]`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode
from openfeature.flag_evaluation import FlagResolutionDetails, FlagValueType, Reason
from openfeature.provider import AbstractProvider, Metadata
from openfeature.track import TrackingEventDetails

from fanmill_client import _wire
from fanmill_client._async_client import off_loop
from fanmill_client._client import Client
from fanmill_client._errors import Invalid, NotFound, Unavailable
from fanmill_client._revisions import now
from fanmill_client._transport import decode
from fanmill_client._values import Choice

__all__ = ["FanmillProvider"]

_Object = Sequence[FlagValueType] | Mapping[str, FlagValueType]
_Kinds = tuple[type, ...]
_DECISION_METADATA = ("reason", "probability", "epoch", "revision")
_ERROR_CODES: dict[type, ErrorCode] = {
    NotFound: ErrorCode.FLAG_NOT_FOUND,
    Invalid: ErrorCode.INVALID_CONTEXT,
}


class _Evaluation(msgspec.Struct):
    value: Any
    variant: str
    reason: str
    metadata: dict[str, bool | int | float | str] = {}


class FanmillProvider(AbstractProvider):
    """Flags are experiments, the targeting key is the unit, and `track` sends a reward by event.

    The provider works through `client`, and so has its deadline, fallbacks and queue. Without a
    client it makes its own, from `FANMILL_URL` and `FANMILL_CLIENT_KEY`.
    """

    def __init__(self, client: Client | None = None) -> None:
        super().__init__()
        self._owns_client = client is None
        self._client = Client() if client is None else client

    def get_metadata(self) -> Metadata:
        return Metadata(name="Fanmill")

    def initialize(self, evaluation_context: EvaluationContext) -> None:
        if self._owns_client and self._client._sessions.get().chooser.closed:
            self._client = Client()

    def shutdown(self) -> None:
        if self._owns_client:
            self._client.close()
        else:
            self._client.flush()

    def track(
        self,
        tracking_event_name: str,
        evaluation_context: EvaluationContext | None = None,
        tracking_event_details: TrackingEventDetails | None = None,
    ) -> None:
        """The details' `value` is the reward's, and their attribute `idempotency_key` its key.

        An attribute `at` says when the event happened, if it is a datetime. `currency` or
        `currencyCode` gives the currency, if it is a code of three letters. Other values of these
        are ignored, since they may be meant for another provider.
        """
        unit = evaluation_context.targeting_key if evaluation_context else None
        details = tracking_event_details or TrackingEventDetails()
        key, at = details.attributes.get("idempotency_key"), details.attributes.get("at")
        at = at if isinstance(at, datetime) else None
        session = self._client._sessions.get()
        codes = map(details.attributes.get, ("currency", "currencyCode"))
        currency = next(filter(_wire.is_currency, codes), None)
        session.reward("event", tracking_event_name, unit, details.value, currency, key, at)

    def resolve_boolean_details(
        self,
        flag_key: str,
        default_value: bool,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[bool]:
        return self._resolve((bool,), flag_key, default_value, evaluation_context)

    def resolve_string_details(
        self, flag_key: str, default_value: str, evaluation_context: EvaluationContext | None = None
    ) -> FlagResolutionDetails[str]:
        return self._resolve((str,), flag_key, default_value, evaluation_context)

    def resolve_integer_details(
        self, flag_key: str, default_value: int, evaluation_context: EvaluationContext | None = None
    ) -> FlagResolutionDetails[int]:
        return self._resolve((int,), flag_key, default_value, evaluation_context)

    def resolve_float_details(
        self,
        flag_key: str,
        default_value: float,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[float]:
        return self._resolve((float,), flag_key, default_value, evaluation_context)

    def resolve_object_details(
        self,
        flag_key: str,
        default_value: _Object,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[_Object]:
        return self._resolve((dict, list), flag_key, default_value, evaluation_context)

    async def resolve_boolean_details_async(
        self,
        flag_key: str,
        default_value: bool,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[bool]:
        return await self._resolve_async((bool,), flag_key, default_value, evaluation_context)

    async def resolve_string_details_async(
        self, flag_key: str, default_value: str, evaluation_context: EvaluationContext | None = None
    ) -> FlagResolutionDetails[str]:
        return await self._resolve_async((str,), flag_key, default_value, evaluation_context)

    async def resolve_integer_details_async(
        self, flag_key: str, default_value: int, evaluation_context: EvaluationContext | None = None
    ) -> FlagResolutionDetails[int]:
        return await self._resolve_async((int,), flag_key, default_value, evaluation_context)

    async def resolve_float_details_async(
        self,
        flag_key: str,
        default_value: float,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[float]:
        return await self._resolve_async((float,), flag_key, default_value, evaluation_context)

    async def resolve_object_details_async(
        self,
        flag_key: str,
        default_value: _Object,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[_Object]:
        return await self._resolve_async((dict, list), flag_key, default_value, evaluation_context)

    async def _resolve_async(
        self, kinds: _Kinds, key: str, default: Any, context: EvaluationContext | None
    ) -> FlagResolutionDetails[Any]:
        deadline = self._client._deadline()
        resolve = partial(self._resolve, kinds, key, default, context, deadline)
        return await off_loop(resolve, deadline)

    def _resolve(
        self,
        kinds: _Kinds,
        key: str,
        default: Any,
        context: EvaluationContext | None,
        deadline: float | None = None,
    ) -> FlagResolutionDetails[Any]:
        if context is None or context.targeting_key in (None, ""):
            detail = "the context needs a targeting key: the unit that keeps the arm"
            return _failure(default, ErrorCode.TARGETING_KEY_MISSING, detail)
        try:
            found = self._evaluate(key, context, deadline or self._client._deadline())
        except Exception as error:
            known = self._client._sessions.get().chooser.note_fallback(key, error)
            return _failure(default, _ERROR_CODES.get(type(known), ErrorCode.GENERAL), known.detail)
        value = found.value
        # JSON has one kind of number.
        if kinds == (float,) and type(value) is int:
            value = float(value)
        elif kinds == (int,) and type(value) is float and value.is_integer():
            value = int(value)
        if type(value) not in kinds:
            detail = f"the value of {key!r} is of type {type(value).__name__}"
            return _failure(default, ErrorCode.TYPE_MISMATCH, f"{detail}, not {kinds[0].__name__}")
        return FlagResolutionDetails(
            value=value,
            variant=found.variant,
            reason=Reason.__members__.get(found.reason, Reason.UNKNOWN),
            flag_metadata=found.metadata,
        )

    def _evaluate(self, key: str, context: EvaluationContext, deadline: float) -> _Evaluation:
        session = self._client._sessions.get()
        chooser = session.chooser
        unit = _wire.identifier("targeting_key", context.targeting_key)
        path = f"/ofrep/v1/evaluate/flags/{quote(_wire.text('flag_key', key), safe='')}"

        def ask() -> _Evaluation:
            fields = _attributes(context.attributes)
            fields["targetingKey"] = chooser.join_first([unit], deadline).get(unit, unit)
            body, asked = msgspec.json.encode({"context": fields}), now()
            found = decode(session.transport.post(path, body, deadline), _Evaluation)
            chooser.remember(path, _as_choice(key, unit, found), asked)
            return found

        # A flag's value is not always the arm's payload, so it is remembered under its path.
        if chooser.caching and (choice := chooser.memory.repeat(path, key, unit)):
            metadata = {name: getattr(choice, name) for name in _DECISION_METADATA}
            return _Evaluation(choice.payload, choice.arm, "SPLIT", metadata)
        try:
            return chooser.guarded(ask, deadline)
        except Unavailable as error:
            last = chooser.memory.last(path, key, unit)
            if last is None:
                raise
            chooser.note_fallback(key, error)
            arm, value = last
            return _Evaluation(value, arm, "CACHED", {"reason": "fallback"})


def _as_choice(key: str, unit: str, found: _Evaluation) -> Choice:
    fields = {"experiment": key, "unit": unit, "arm": found.variant, "payload": found.value}
    return msgspec.convert({"reason": "", **found.metadata, **fields}, Choice)


def _attributes(attributes: Mapping[str, object]) -> dict[str, Any]:
    """The context's values that can be attributes. The rest may be for other providers."""
    kept = {}
    for pair in attributes.items():
        with suppress(Invalid):
            name, value = _wire.attribute(*pair, on_bad_item=lambda _: None)
            kept[name] = value
    return kept


def _failure(default: Any, code: ErrorCode, detail: str) -> FlagResolutionDetails[Any]:
    return FlagResolutionDetails(
        value=default, reason=Reason.ERROR, error_code=code, error_message=detail
    )
