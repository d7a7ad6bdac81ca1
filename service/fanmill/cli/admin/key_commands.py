"""`fanmill keys`: create, list and revoke named API keys."""

from datetime import datetime
from typing import get_args

import click

from fanmill.app.access.keys import KeyList, KeyView, NewKey
from fanmill.app.parsing import convert
from fanmill.cli.admin.remote import Remote, url_option
from fanmill.cli.terminal import json_option, print_json, print_table, say
from fanmill.domain.access import Role
from fanmill.domain.values import Key

PATH = "/admin/keys"


@click.group()
def command() -> None:
    """Create, list and revoke named keys."""


@command.command()
@click.argument("name")
@click.option("--role", type=click.Choice(get_args(Role)), required=True)
@click.option(
    "--experiment",
    "--experiments",
    "experiments",
    multiple=True,
    metavar="PATTERN",
    help="Limit it to these experiments, such as 'headline-*'. May be repeated.",
)
@click.option(
    "--event",
    "--events",
    "events",
    multiple=True,
    metavar="NAME",
    help="An event that a browser key may send, or a team's editor measure. May be repeated.",
)
@url_option
@json_option
def create(name: str, role: Role, url: str, as_json: bool, **limits: tuple[str, ...]) -> None:
    """Print a new key, which is never shown again."""
    given = {field: ",".join(texts).split(",") for field, texts in limits.items() if texts}
    with Remote(url) as remote:
        body = {"name": _checked(name), "role": role, **given}
        made = remote.send("POST", PATH, NewKey, body=body)
    if as_json:
        print_json(made)
    else:
        click.echo(made.key)
        click.echo(f"That is the {role} key {name}. Store it now: it is shown once.", err=True)


@command.command("list")
@url_option
@json_option
def list_keys(url: str, as_json: bool) -> None:
    """List the named keys, with the revoked ones."""
    with Remote(url) as remote:
        page = remote.get(PATH, KeyList)
        found = page.keys
        while page.next_cursor:
            page = remote.get(PATH, KeyList, query={"cursor": page.next_cursor})
            found += page.keys
    if as_json:
        print_json({"keys": found})
    elif found:
        rows = [(k.name, k.role, _when(k.created_at), _when(k.revoked_at), _for(k)) for k in found]
        print_table(("Name", "Role", "Created", "Revoked", "For"), rows, left=range(5))
    else:
        say("There are no named keys. Make one with `fanmill keys create NAME --role ROLE`.")


@command.command()
@click.argument("name")
@url_option
def revoke(name: str, url: str) -> None:
    """Revoke a key, on every worker within a second."""
    with Remote(url) as remote:
        revoked = remote.send("DELETE", f"{PATH}/{_checked(name)}", KeyView)
    say(f"The {revoked.role} key {revoked.name} was revoked at {_when(revoked.revoked_at)}.")


def _for(key: KeyView) -> str:
    events = f"; events {', '.join(key.events)}" if key.events else ""
    return ", ".join(key.experiments or ["all experiments"]) + events


def _checked(name: str) -> str:
    return convert(name, Key, within="NAME")


def _when(at: datetime | None) -> str | None:
    return None if at is None else f"{at:%Y-%m-%d %H:%M} UTC"
