"""A ramp as it is typed: its steps, and the time that each one lasts."""

import re
from decimal import Decimal
from typing import Any, ClassVar

from msgspec import convert

from fanmill.app.wording import listed
from fanmill.domain.ramp import Ramp
from fanmill.web.dashboard.forms import fields
from fanmill.web.dashboard.forms.controls import Setting, Texts, Time
from fanmill.web.dashboard.forms.submission import Compound, Entry

_TIME = Time("ramp.step_seconds", "Time per step")


class RampSteps(Setting, frozen=True):
    """The steps are percentages of traffic."""

    control = "ramp"
    time: ClassVar[Time] = _TIME
    example: ClassVar[str] = "2, 20, 100"
    # The typed percentage that stands for all of the traffic.
    whole: ClassVar[int] = 100

    def is_blank(self, texts: Texts) -> bool:
        return not texts[self.path].strip()

    def show(self, value: Any, *, is_rate: bool) -> Texts:
        ramp = value or {}
        steps = ", ".join(map(self._percent, ramp.get("steps", ())))
        return {self.path: steps, **_TIME.show(ramp.get("step_seconds"), is_rate=is_rate)}

    def read(self, texts: Texts, *, is_rate: bool) -> Entry | Compound:
        if self.is_blank(texts):
            return Entry(None)
        steps = self._steps(texts[self.path]).at(self.path)
        return Compound({"steps": steps, "step_seconds": _TIME.read(texts, is_rate=is_rate)}, {})

    def say(self, value: Any, *, is_rate: bool) -> str:
        if value is None:
            return "off"
        ramp = convert(value, Ramp)
        steps = listed([f"{self._percent(step)}%" for step in ramp.steps], most=20)
        return f"{steps} of traffic ({fields.said_time(ramp.step_seconds)} a step)"

    def _percent(self, traffic: float) -> str:
        return f"{(Decimal(repr(traffic)) * self.whole).normalize():f}"

    def _steps(self, typed: str) -> Entry:
        # In "0,5, 10" the first comma is a decimal one, and in "1,10,50" none is.
        if re.search(r"\d,\d", typed) and re.search(r"[\d,%]\s+\d", typed):
            return Entry(typed, "write decimals with a point, and a space after each comma.")
        items = re.findall(r"[^\s,%]+", typed)
        entries = [fields.number(item, unit=1 / Decimal(self.whole)) for item in items]
        if not entries or any(entry.fault for entry in entries):
            words = f"expected percentages with commas between them, such as {self.example}."
            return Entry(typed, words)
        steps = self._completed([entry.value for entry in entries])
        if max(steps) > 1:
            return Entry(typed, self._too_large(f"{self._percent(max(steps))}%"))
        return Entry(steps, say=lambda traffic: f"{self._percent(traffic)}%")

    def _completed(self, steps: list[float]) -> list[float]:
        return steps

    def _too_large(self, step: str) -> str:
        return f"expected percentages up to 100, got {step}."


class ReleaseSteps(RampSteps, frozen=True):
    """The steps are percentages of all users who get the new arm, which is half of the traffic."""

    example = "1, 10, 50"
    whole = 50

    def _completed(self, steps: list[float]) -> list[float]:
        """A release ships to its last step, so that has to be all of the traffic."""
        everyone = 100 / self.whole
        steps = steps[:-1] if steps[-1] == everyone else steps
        return steps if 1 in steps else [*steps, 1.0]

    def _too_large(self, step: str) -> str:
        return (
            f"a step can be 50% at most, not {step}: as many users must keep the old arm, to"
            " compare with. After 50%, everyone gets the new one."
        )
