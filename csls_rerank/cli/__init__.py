"""The `csls-rerank` command. Heavy imports wait until a command runs, so that help is quick."""

from __future__ import annotations

import sys

import click

from . import measuring  # noqa: F401 (it adds its commands)
from .commands import commands


def main() -> None:
    """Runs a command; a user's mistake becomes one line and a non-zero exit."""
    try:
        sys.exit(commands.main(prog_name="csls-rerank", standalone_mode=False))
    except getattr(click.exceptions, "NoArgsIsHelpError", ()) as error:  # from click 8.2
        error.show()
        sys.exit(2)
    except click.Abort:
        message, status = "interrupted", 130
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except OSError as error:
        message, status = f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
    except (ValueError, TypeError, RuntimeError, ImportError, MemoryError) as error:
        message, status = str(error) or "out of memory", 1
    click.echo(f"csls-rerank: error: {' '.join(message.split())}", err=True)
    sys.exit(status)
