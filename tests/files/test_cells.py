"""Times, ids and numbers, as warehouses and spreadsheets write them."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from fanmill.domain.errors import Invalid
from fanmill.files.ids import read_id
from fanmill.files.numerals import NumberColumn
from fanmill.files.times import TimeColumn

BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2025, 3, 1, 12, tzinfo=UTC).timestamp()


def test_the_times_that_warehouses_write_need_no_flag_and_keep_their_own_offset():
    spellings = [
        "2025-03-01T12:00:00Z",
        "2025-03-01 12:00:00.000000 UTC",
        "2025-03-01 04:00:00.000 -0800",
        "2025-03-01 12:00:00.000000000 Z",
        "2025-03-01 13:00:00+01",
        "2025-03-01t17:30+05:30",
        "20250301T120000Z",
        *(f"1740830400{rest}" for rest in ("", ".0", "000", "000.0", "000000", "000000000")),
    ]
    for column in (TimeColumn(), TimeColumn(zone=BERLIN)):
        assert [text for text in spellings if column.read(text) != NOON] == []
    assert TimeColumn().read("1740830400250") == NOON + 0.25


def test_a_local_time_is_read_in_the_zone_and_format_given():
    assert TimeColumn(zone=BERLIN).read("2025-03-01 13:00") == NOON
    assert TimeColumn(zone=BERLIN).read("2025/3/1 9:00:00") == NOON - 4 * 3600
    assert TimeColumn(zone=BERLIN, format="%m/%d/%y %I:%M %p").read("3/1/25 1:00 PM") == NOON


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("01/02/2024 10:00", "--time-format"),
        ("2025-03-01", "no time of day"),
        ("2025-02-30 10:00", "day"),
        ("2025-03-01 10:00 CST", "--time-format"),
        ("45717.5", "all its digits"),
        ("1.74083E+12", "all its digits"),
        ("20250301120000", "all its digits"),
        ("2025-03-30 02:30", "clocks went forward"),
        ("2025-10-26 02:30", "--overlap"),
    ],
)
def test_a_doubtful_time_is_never_guessed(text, message):
    with pytest.raises(Invalid, match=message):
        TimeColumn(zone=BERLIN).read(text)


def test_a_time_lacks_seconds_only_if_it_ends_with_its_minute():
    short = ["2025-03-01 13:00", "2025/3/1 9:00", "2025-03-01T13:00+01:00", "20250301T1300Z"]
    full = ["2025-03-01 13:00:00", "2025/3/1 9:00:00", "20250301T130000Z", "1740830400"]
    assert list(filter(TimeColumn().lacks_seconds, short + full)) == short


@pytest.mark.parametrize(("overlap", "hour"), [("earlier", 0), ("later", 1)])
def test_a_flag_settles_the_hour_that_comes_twice(overlap, hour):
    found = TimeColumn(zone=BERLIN, overlap=overlap).read("2025-10-26 02:30")
    assert found == datetime(2025, 10, 26, hour, 30, tzinfo=UTC).timestamp()


def test_an_id_that_a_spreadsheet_changed_is_refused_unless_vouched_for():
    for text in (
        "1.23457E+15",
        "1E+15",
        "1.2E7",
        "12345678901234568.0",
        "007.0",
        "1.2345678E3",
        "1,234,567",
        "1.001",
        '="0012"',
        "#REF!",
        "a\nb",
    ):
        with pytest.raises(Invalid, match="--verbatim-ids"):
            read_id(text, verbatim=False)
        assert read_id(text, verbatim=True) == text
    for text in ("0012", "12e45", "1234567890.1700000000", "10.100.200.123", "#1017", "Zoë"):
        assert read_id(text, verbatim=False) == text


def column_of(*cells, decimal=None, delimiter=";"):
    column = NumberColumn(decimal=decimal, delimiter=delimiter)
    for line, text in enumerate(cells, 2):
        column.see(line, text)
    return column


def test_a_number_is_read_by_the_decimal_mark_that_its_column_proves():
    assert column_of("1,234", "n/a", "5,5").read("1,234") == 1.234
    assert column_of("1,234", "5.5").read("1,234") == 1234
    assert column_of("1,234", decimal=".").read("1,234") == 1234
    assert column_of("1.234", "7", decimal=",", delimiter="").read("1.234") == 1.234
    for doubtful in (column_of("1,234", "7"), column_of("1,234", "5.5", "5,5")):
        with pytest.raises(Invalid, match=r"could be 1234 or 1\.234"):
            doubtful.read("1,234")


def test_a_negative_amount_is_read_as_accountants_write_it():
    spellings = ["(12.50)", "($12.50)", "$(12.50)", "$ (12.50)", "(12,50 €)", "(12,50) €"]
    spellings += ["12.50-", "12,50- €", "12,50 €-", "-$12.50", "$-12.50", "- $12.50", "$   -12.50"]
    spellings += ["－１２．５０"]
    assert {column_of(text).read(text) for text in spellings} == {-12.5}
    assert column_of("(1,234)", "5.5").read("(1,234)") == -1234
    for text in ("(-12)", "-12-", "(12", "()", "-", "(yes)"):
        with pytest.raises(Invalid, match="not a reward"):
            column_of(text).read(text)


def test_a_whole_number_that_was_written_as_a_float_is_that_id():
    spellings = {"17850.0": "17850", "17850,00": "17850", "1.2345678E7": "12345678"}
    spellings |= {"1.2345678e+07": "12345678", "9007199254740991.0": "9007199254740991"}
    assert {text: read_id(text, verbatim=False) for text in spellings} == spellings
    assert read_id("17850.0", verbatim=True) == "17850.0"
