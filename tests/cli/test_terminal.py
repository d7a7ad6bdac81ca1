import io
from contextlib import redirect_stdout

from fanmill.cli.terminal import print_table, progress, say, warn


def test_markup_and_escape_codes_are_shown_as_text(capsys):
    text = "[/bold] :smile: \x1b[2J\n\u202e"
    print_table([text], [[text]], title=text)
    say(text)
    warn(text)
    shown = capsys.readouterr()
    assert shown.out.count(r"[/bold] :smile: \x1b[2J\n\u202e") == 4
    assert r"Warning: [/bold] :smile: \x1b[2J\n\u202e" in shown.err


def test_a_table_in_a_pipe_is_never_wrapped(capsys):
    print_table(["Arm", "Mean"], [["long " * 50 + "name", None]])
    assert capsys.readouterr().out.splitlines()[-1].split() == [*["long"] * 50, "name", "–"]


def test_a_terminal_that_lacks_a_character_spells_it_out():
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="ascii")) as output:
        print_table(["Arm"], [["café"]])
    assert rb"caf\xe9" in output.buffer.getvalue()


def test_progress_shows_on_a_terminal_only_and_never_on_stdout(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for terminal in "01":
        monkeypatch.setenv("TTY_COMPATIBLE", terminal)
        with progress("[work]", 10) as advance:
            advance(7)
        shown = capsys.readouterr()
        assert shown.out == ""
        assert ("[work]" in shown.err and "7/10" in shown.err) == (terminal == "1")
