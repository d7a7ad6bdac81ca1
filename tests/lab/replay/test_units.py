import random

import pytest

from fanmill.domain.errors import Invalid
from fanmill.lab.replay.past_test import read_rows
from tests.lab.replay.conftest import tallies

ORDERS = "id,arm,spend\n1,a,10\n2,a,0\n3,b,0\n4,b,7\n1,a,30\n 1 ,a,5\n3,b,2\n"


def page_views(column, *, views=30):
    """Forty users, of whom every fourth buys on the last view."""
    rows = (
        f"u{user},{'ab'[user < 20]},{int(user % 4 == 0 and view == views - 1)}\n"
        for view in range(views)
        for user in range(40)
    )
    return f"{column},arm,won\n{''.join(rows)}"


def cautions(file, **options):
    found = []
    read_rows(file, reward="won", warn=found.append, **options)
    return found


@pytest.mark.parametrize("column", ["user_id", "Visitor ID", "Kundennummer"])
def test_an_id_that_repeats_is_named_with_the_flag_that_counts_it_once(source, column):
    file = source(page_views(column))
    (caution,) = cautions(file)
    assert f"'{column}' repeats: 1,200 rows share 40 of its values" in caution.message
    assert f"--unit '{column}'" in caution.message
    assert cautions(file, unit=column) == []
    once = tallies(read_rows(file, reward="won", unit=column))
    assert once == {"a": {0: 15, 1: 5}, "b": {0: 15, 1: 5}}


@pytest.mark.parametrize("by_arm", [False, True])
def test_columns_that_repeat_without_being_ids_raise_no_warning(source, by_arm):
    draw = random.Random(1)
    arms = draw.choices("ab", k=2500)
    rows = (
        f"{n if n % 9 else 'NULL'},{arm},{n % 2},{n % 50},page-{arm},{n % 3 > 0},"
        f"{draw.randrange(20_000)}\n"
        for n, arm in enumerate(sorted(arms) if by_arm else arms)
    )
    assert cautions(source("user_id,arm,won,store_id,page,customer,cents\n" + "".join(rows))) == []


@pytest.mark.parametrize(
    ("aggregation", "outcome"), [("first", 10), ("last", 5), ("sum", 45), ("max", 30)]
)
def test_a_users_amounts_are_joined_as_asked(source, aggregation, outcome):
    log = read_rows(source(ORDERS), reward="spend", unit="id", aggregation=aggregation)
    assert tallies(log)["a"] == {0: 1, outcome: 1}


def test_a_users_only_amount_needs_no_aggregation(source):
    file = source("id,arm,spend\n1,a,0\n1,a,-4\n2,a,0\n3,b,2\n3,b,0\n4,b,2\n")
    assert tallies(read_rows(file, reward="spend", unit="id")) == {"a": {-4: 1, 0: 1}, "b": {2: 2}}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("", "line 6: '1' in 'id' has an amount here and on line 2. Give --aggregation"),
        ("2,b,0", "line 9: '2' in 'id' has arm 'b', but 'a' on line 3"),
        ("undefined,b,0", "line 9: 'undefined' in 'id' is an empty value"),
    ],
)
def test_rows_that_do_not_make_one_outcome_are_refused(source, more, message):
    with pytest.raises(Invalid, match=message):
        read_rows(source(ORDERS + more), reward="spend", unit="id")
