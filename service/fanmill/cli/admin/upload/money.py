"""The currencies of an upload's amounts. They are all known before any amount is sent."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

from fanmill.domain.errors import Invalid
from fanmill.files.numerals import NumberColumn, check_one_currency
from fanmill.files.sheet import MISSING, quoted

_CODE = re.compile("[A-Z]{3}")
GIVE_RATES = "An admin can give rates on the dashboard's Defaults page, or at /admin/defaults."
_SAY_WHICH = "Give --currency the column that has each amount's currency, or one code for them all."
_SIGNS = {"€": "EUR", "£": "GBP", "₹": "INR"}
# These each stand for several currencies, of which this is the commonest.
_UNSURE_SIGNS = {"$": "USD", "¥": "JPY"}
# These only serve to recognise a column of currencies, whatever it is called.
_CODES = """
    AED ARS AUD BGN BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP HKD HUF IDR ILS INR ISK JPY KES KRW
    MXN MYR NGN NOK NZD PEN PHP PKR PLN RON RUB SAR SEK SGD THB TRY TWD UAH USD VND ZAR
"""
_COMMON = frozenset(_CODES.split())
_MARKS = _COMMON | {code.lower() for code in _COMMON} | {*_SIGNS, *_UNSURE_SIGNS}


def is_code(given: str) -> bool:
    """Whether --currency may be giving a code. Others, such as `ccy`, must be columns' names."""
    return _CODE.fullmatch(given) is not None or given.upper() in _COMMON


def read_currency(text: str) -> str:
    """An error's text is written to follow the name of the cell."""
    code = _SIGNS.get(text, text).upper()
    if not _CODE.fullmatch(code) or MISSING.fullmatch(code):
        raise Invalid(f"is not a code of three letters, such as EUR. {_SAY_WHICH}")
    return code


def named_in(column: str) -> str | None:
    """The currency in a column's name, such as `amount_usd`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", column)
    return next((word.upper() for word in words if word.upper() in _COMMON), None)


class Currencies:
    """Which currency each amount is in. `see` every row that has a value, and then `finish`.

    `column` is the position of the currencies' column. `given` is the code for the whole file, or
    "" if the user has said that there is none.
    """

    def __init__(
        self, names: Sequence[str], *, column: int | None, given: str | None, read: Collection[int]
    ) -> None:
        self._names, self._column, self.of_all = names, column, given
        # A column that nothing reads may hold the currencies under another name.
        is_open = column is None and given is None
        self._unread = [n for n in range(len(names)) if is_open and n not in read]
        self._marks: Counter[tuple[int, str]] = Counter()
        self._rows = 0
        self._codes: set[str] = set()
        # The events and experiments that have a currency in some row.
        self._priced: set[str | None] = set()
        # What shows that the amounts are in some currency, without saying surely which, and the
        # likeliest.
        self._hint: str | None = None
        self._likeliest = ""

    def see(self, row: Sequence[str], target: str | None) -> None:
        self._rows += 1
        for number in self._unread:
            if (text := row[number].strip()) in _MARKS:
                self._marks[number, text.upper()] += 1
        if self._column is not None:
            with suppress(Invalid):
                self._codes.add(read_currency(row[self._column].strip()))
                self._priced.add(target)

    def finish(self, amounts: str, values: NumberColumn) -> None:
        """Refuse a file whose currencies would be mixed. `amounts` is the name of `values`."""
        if self._codes or (values.is_yes_or_no and not values.signed):
            return
        for number in self._unread:
            own = {mark: rows for (column, mark), rows in self._marks.items() if column == number}
            if 2 * sum(own.values()) > self._rows:
                self._hint = f"has {', '.join(sorted(own))} in {quoted(self._names[number])}"
                if len(own) > 1:
                    raise Invalid(f"{self._hint}, which nothing reads. {_SAY_WHICH}")
                (mark,) = own
                self._likeliest = (_SIGNS | _UNSURE_SIGNS).get(mark, mark)
        check_one_currency(amounts, dict(values.signed.values()), cure=_SAY_WHICH)
        for sign, (text, line) in values.signed.items():
            cell = f"line {line}: {quoted(text)} in {quoted(amounts)}"
            if self.of_all and _SIGNS.get(sign, self.of_all) != self.of_all:
                raise Invalid(f"{cell} is not in {self.of_all}.")
            if self.of_all is None:
                self.of_all = _SIGNS.get(sign)
                self._hint = None if self.of_all else f"{cell} may be in one of several currencies"
                self._likeliest = self._likeliest or _UNSURE_SIGNS.get(sign, "")

    def are_needed_by(self, target: str | None) -> bool:
        """Whether an amount for this event or experiment is incomplete without its currency."""
        return target in self._priced

    @property
    def need_rates(self) -> bool:
        return len(self._codes) > 1 or self._hint is not None

    def settle(self, rated: Collection[str], in_use: Collection[str]) -> str | None:
        """Refuse the file unless the installation can convert all of it. Says what was assumed."""
        if self._hint:
            # Where other currencies are in use, none can be assumed.
            if rated or set(in_use) - {self._likeliest}:
                raise Invalid(f"{self._hint}. {_SAY_WHICH}")
            # Amounts with no currency would be added to those of any later file.
            self.of_all = self._likeliest
            return f"its amounts are taken as {self.of_all}. If they are not, give --currency."
        if missing := sorted(self._codes - set(rated)):
            name = self._names[self._column or 0]
            raise Invalid(
                f"has several currencies in {quoted(name)}, and there is no "
                f"rate for {', '.join(missing)}. {GIVE_RATES} Or pick one currency with --where."
            )
        return None
