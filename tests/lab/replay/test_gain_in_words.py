from tests.support.command import fanmill


def test_a_gain_that_is_only_rounding_is_printed_as_none(tmp_path):
    file = tmp_path / "level.csv"
    file.write_text("arm,outcome\na,1\nb,0\na,0\nb,1\na,0\nb,0\n")
    columns = ("--arm", "arm", "--reward", "outcome")
    printed = fanmill("replay", str(file), *columns, "--policy", "fixed", "--jobs", "1").stdout
    assert printed.count(" 0 (0.0%)") == 1
