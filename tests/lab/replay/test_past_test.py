import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanmill.domain.errors import Invalid
from fanmill.files.numerals import read_numbers
from fanmill.lab.replay.past_test import read_counts, read_rows, with_control
from tests.lab.replay.conftest import tallies

CLEAN = "id,arm,spend\n1,old,0\n2,café,1234.5\n3,old,12.25\n4,café,0\n5,old,0\n"
SPEND = {"old": {0: 2, 12.25: 1}, "café": {0: 1, 1234.5: 1}}
SEMICOLONS = CLEAN.replace(",", ";")
GERMAN = SEMICOLONS.replace(".", ",")


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeffarm,spend\nold,0\nold,0\nold,12.25\ncafé,0\ncafé,1234.5",
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("12.25", '"12,25"'),
    "currency first": CLEAN.replace("12.25", "$12.25"),
    "currency last": GERMAN.replace("12,25", "12,25\xa0€"),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03"),
    "title": 'Spring test, by arm\n"Exported; today"\n\n' + GERMAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n3", "\n\n  \n,,\n3") + ",,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "capitals in the header": CLEAN.replace("arm,spend", "Arm,SPEND"),
    "a wrapped header": CLEAN.replace("id", '"user\nid"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "a separate accent": CLEAN.replace("é", "e\u0301", 1),
    "another encoding in an unused column": CLEAN.encode().replace(b"\n1", b"\n\xe9"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_a_spreadsheet_saves_it_reads_like_the_clean_one(source, content):
    assert tallies(read_rows(source(content), reward="spend")) == SPEND


REFUSED = {
    "nothing": (b"", "is empty"),
    "no rows": ("arm,spend\n", "no rows below"),
    "no such column": (CLEAN.replace("spend", "cost"), "no column 'spend'. Line 1 has 'id', 'arm'"),
    "a column twice": (CLEAN.replace("id", "spend"), "line 1: columns 1 and 3"),
    "a word": (CLEAN.replace("12.25", "n/a"), "line 4: 'n/a' in 'spend' is not a reward"),
    "NaN": (CLEAN.replace("12.25", "NaN"), "line 4: 'NaN'"),
    "too large": (CLEAN.replace("12.25", "1e999"), "line 4: '1e999'"),
    "a percentage": (CLEAN.replace("12.25", "12%"), "line 4: '12%'"),
    "an empty reward": (CLEAN.replace("12.25", ""), "line 4: 'spend' is empty. Give --blank"),
    "an empty arm": (CLEAN.replace("3,old", "3,"), "line 4: '' in 'arm' is an empty value"),
    "a null arm": (CLEAN + "6,NULL,0\n7,NULL,0", "line 7: 'NULL' in 'arm' is an empty value"),
    "an unquoted decimal comma": (CLEAN.replace("12.25", "12,25"), "line 4: .* has 4 cells"),
    "a shift into an empty cell": ("arm,spend,note\na,1,\nb,12,5,\n", "line 3: .* has 4 cells"),
    "every row shifted": ("arm,spend\na,1,5\nb,2,5\n", "line 2: .* has 3 cells, where .* has 2"),
    "a short row": (CLEAN.replace("3,old", "old"), "line 4: .* has 2 cells"),
    "an open quote": (CLEAN.replace("3,old", '3,"old'), "line 4: a quotation mark"),
    "both decimal marks": (SEMICOLONS.replace("12.25", "12,25"), "line 4: .* '1234.5' on line 3"),
    "two currencies": ("arm,spend\na,$1\nb,€1\n", "line 3: .* one currency"),
    "a slip of case": (CLEAN.replace("3,old", "3,Old"), "line 4: 'Old' .* nearly 'old' on line 2"),
    "a total": (CLEAN + ",Total,1246.75\n", "line 7: arm 'Total' has only this row"),
    "escape codes": (CLEAN.replace("old", "\x1b[2Jold"), r"line 2: '\\x1b.* control character"),
    "one arm": (CLEAN.replace("café", "old"), "only the arm 'old'"),
    "ids as arms": ("arm,spend\n" + "".join(f"u{n},0\n" for n in range(200)), "line 102: .*--arm"),
    "cp1252": (CLEAN.encode("cp1252"), "line 3: .* --encoding"),
    "UTF-16": (CLEAN.encode("utf-16"), "another encoding"),
    "a workbook": (b"PK\x03\x04\x14\x00\x06\x00\x08\x00\xa4\x9b", "a workbook"),
    "after a title and a wrapped cell": ('Title\n\nid,arm,spend\n"1\n2",a,0\n3,b,x', "line 6: 'x'"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_read_for_certain_is_refused_with_its_line_and_cause(
    source, content, message
):
    with pytest.raises(Invalid, match=f"^test.csv .*{message}"):
        read_rows(source(content), reward="spend")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_another_encoding_is_read_once_it_is_named(source, encoding):
    file = source(CLEAN.encode(encoding), encoding=encoding)
    assert tallies(read_rows(file, reward="spend")) == SPEND


@pytest.mark.parametrize(("encoding", "message"), [("klingon", "unknown"), ("utf-16", "is not")])
def test_a_wrong_encoding_is_refused(source, encoding, message):
    with pytest.raises(Invalid, match=message):
        read_rows(source(CLEAN, encoding=encoding), reward="spend")


def test_truth_values_are_zeros_and_ones(source):
    file = source("arm,won\na,TRUE\na,yes\na,0\nb,False\nb,NO\nb,WAHR\n")
    assert tallies(read_rows(file, reward="won")) == {"a": {0: 1, 1: 2}, "b": {0: 2, 1: 1}}


@pytest.mark.parametrize(("blank", "expected"), [("zero", {0: 1, 3: 2}), ("skip", {3: 2})])
def test_an_empty_reward_means_what_the_user_says(source, blank, expected):
    file = source("arm,spend\na,3\na,\na,3\nb,1\nb,2\n", blank=blank)
    assert tallies(read_rows(file, reward="spend"))["a"] == expected


@pytest.mark.parametrize(("text", "delimiter"), [("1,234", ";"), ("1.234", ";"), ("1.234", ",")])
def test_a_number_with_two_meanings_needs_its_decimal_mark_named(text, delimiter):
    lines = {"7": 2, text: 3}
    with pytest.raises(Invalid, match=r"line 3: .* --decimal"):
        read_numbers("spend", lines, delimiter=delimiter)
    assert {read_numbers("spend", lines, decimal=mark)[text] for mark in ".,"} == {1.234, 1234}


def test_fractions_printed_to_three_places_are_not_taken_for_thousands():
    assert read_numbers("seconds", {"1.234": 2, "12.500": 3}) == {"1.234": 1.234, "12.500": 12.5}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.floats(-1e12, 1e12), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_amounts_read_the_same_in_any_country(amounts, marks):
    local = str.maketrans(",.", marks)
    expected = {f"{amount:,.2f}".translate(local): round(amount, 2) for amount in amounts}
    assert read_numbers("spend", dict.fromkeys(expected, 2), delimiter=";") == expected


def counts(file):
    return tallies(read_counts(file, trials="views", successes="clicks"))


@pytest.mark.parametrize("views", ["3361", "3361.0", "3,361", "3.361", "3\xa0361"])
def test_counts_are_added_up_by_arm(source, views):
    file = source(f"arm;views;clicks\na;{views};71\nb;900;9\nb;100;1\n")
    assert counts(file) == {"a": {0: 3290, 1: 71}, "b": {0: 990, 1: 10}}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,10,11\nb,10,1", "line 2: 11 in 'clicks' is more than 10"),
        ("a,10,0.5\nb,10,1", "line 2: '0.5' in 'clicks' is not a count"),
        ("a,10,1\nb,-10,1", "line 3: '-10' in 'views' is not a count"),
        ("a,10,1\nb,0,0", "line 3: arm 'b' has 0 outcomes"),
        ("a,10,1\nb,1e9,0", "line 3: arm 'b' has 1,000,000,000 outcomes"),
        ("a,10,1\nb,12,3\nSumme,22,4", "line 4: this row is the total"),
        ("All,22,4\na,10,1\nb,12,3", "line 2: this row is the total"),
    ],
)
def test_impossible_counts_are_refused(source, rows, message):
    with pytest.raises(Invalid, match=message):
        counts(source(f"arm,views,clicks\n{rows}\n"))


def test_one_test_is_picked_from_a_file_of_many(source):
    content = "test,arm,views,clicks\nx,a,10,1\nx,b,10,2\ny,a,50,5\ny,c,50,?\n"
    assert counts(source(content, where=(("test", "x"),))) == {"a": {0: 9, 1: 1}, "b": {0: 8, 1: 2}}
    with pytest.raises(Invalid, match="no rows with 'z' in 'test'"):
        counts(source(content, where=(("test", "z"),)))


def test_the_control_is_the_first_arm_unless_another_is_named(source):
    log = read_rows(source(CLEAN), reward="spend")
    assert [arm.name for arm in log] == ["old", "café"]
    assert [arm.name for arm in with_control(log, "Café")] == ["café", "old"]
    with pytest.raises(Invalid, match="The file has 'old', 'café'"):
        with_control(log, "new")


def test_rows_are_not_kept_in_memory(source):
    file = source("arm,won\n" + "a,0\nb,1\n" * 15_000)
    tracemalloc.start()
    try:
        log = read_rows(file, reward="won")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [arm.rows for arm in log] == [15_000, 15_000]
    assert peak < 500_000


@pytest.mark.parametrize(
    "name",
    ["NA", "n.a.", "<NA>", "NaT", "nil", "undefined", "(not set)", "(blank)", "[NULL]", "-", "."],
)
def test_no_spelling_of_a_missing_value_becomes_an_arm(source, name):
    with pytest.raises(Invalid, match=r"line 7: .* in 'arm' is an empty value"):
        read_rows(source(f"{CLEAN}6,{name},0\n7,{name},0"), reward="spend")


@pytest.mark.parametrize("name", ["None", "blank", "Nat Geo", "banana", "-10%"])
def test_a_name_that_only_resembles_a_missing_value_is_an_arm(source, name):
    assert name in tallies(read_rows(source(CLEAN.replace("old", name)), reward="spend"))


def test_an_empty_count_names_the_flag_that_reads_it(source):
    content = "arm,views,clicks\na,100,\nb,100,3\na,120,4\n"
    with pytest.raises(Invalid, match=r"line 2: 'clicks' is empty\. Give --blank zero"):
        counts(source(content))
    assert counts(source(content, blank="zero"))["a"] == {0: 216, 1: 4}
    assert counts(source(content, blank="skip"))["a"] == {0: 116, 1: 4}
