"""The `fanmill` command."""

from importlib import import_module

import click

from fanmill.domain.errors import Refusal

# Each command's module, which defines `command`. It is imported only when needed, so that the other
# commands start fast.
COMMANDS = {
    "serve": "server.serve",
    "demo": "demo.command",
    "status": "admin.status",
    "reanalyse": "admin.reanalyse",
    "apply": "admin.apply",
    "export": "admin.export",
    "import": "admin.upload.command",
    "keys": "admin.key_commands",
    "plan": "lab.plan",
    "simulate": "lab.simulate",
    "replay": "lab.replay",
    "backup": "server.backup",
    "copy-database": "server.copy_database",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{COMMANDS[cmd_name]}").command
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
