"""The `fanmill` command."""

from importlib import import_module

import click

from fanmill.domain.errors import Refusal

# Each is the `command` of its own module, imported only when needed, so that the rest start fast.
COMMANDS = (
    "serve",
    "demo",
    "status",
    "apply",
    "export",
    "keys",
    "plan",
    "simulate",
    "replay",
    "backup",
    "copy-database",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise click.ClickException(refusal.detail) from refusal


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fanmill")
def main() -> None:
    """Fanmill: A/B tests that finish by themselves."""
