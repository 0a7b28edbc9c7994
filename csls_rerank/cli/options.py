"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
_OUTPUT_NAMES = ("output", "plot")


class _Reference(click.ParamType):
    name = "FILE|self"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return value if value == "self" else INPUT.convert(value, param, ctx)


REFERENCE = _Reference()


class CheckedCommand(click.Command):
    """Refuses, before any work, an output that would replace an input or cannot be written."""

    def invoke(self, ctx: click.Context) -> Any:
        paths = {name: value for name, value in ctx.params.items() if isinstance(value, Path)}
        for output in (paths.pop(name) for name in _OUTPUT_NAMES if name in paths):
            if not output.parent.is_dir():
                raise click.ClickException(f"cannot write {output}: its folder does not exist")
            for path in paths.values():
                both_exist = output.exists() and path.exists()
                if output.samefile(path) if both_exist else output.resolve() == path.resolve():
                    raise click.ClickException(
                        f"{output} is also an input or another output; choose a different name"
                    )
        return super().invoke(ctx)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


engine_option = click.option(
    "--index", "engine_path", type=INPUT, help="The FAISS file that a sidecar was fitted on."
)
threads_option = click.option("--threads", type=int, help="All cores by default.")
index_and_queries = _together(
    click.argument("path", metavar="INDEX", type=INPUT),
    click.argument("queries", type=INPUT),
    engine_option,
    click.option("--reference", type=REFERENCE, help="Fit now, if INDEX is FAISS or .npy."),
)
output_options = _together(
    click.option("--json", "as_json", is_flag=True, help="JSON instead of a table."),
    click.option("-o", "--output", type=OUTPUT, help="Write here; .npz and .json set the form."),
)
method_options = _together(
    click.option(
        "--method",
        "name",
        type=click.Choice(["csls", "inverted-softmax", "sinkhorn", "cosine"], case_sensitive=False),
        help="[default: csls, or a fitted file's own]",
    ),
    click.option("--neighbours", "k", type=int, help="The k of CSLS.  [default: 10]"),
    click.option("--weight", type=float, help="Scales a CSLS or Sinkhorn penalty.  [default: 1]"),
    click.option("--temperature", type=float, help="By default, follows the data."),
)


def chosen_method(earlier: Any = None, *, name: str | None, **settings: Any) -> Any:
    """Without a name, the settings amend the `earlier` method."""
    from ..correction.methods import DEFAULT_METHOD, method_from_dict, method_to_dict

    fields = method_to_dict(method_from_dict({"name": name}) if name else earlier or DEFAULT_METHOD)
    given = {key: value for key, value in settings.items() if value is not None}
    for key in given.keys() - fields.keys():
        flag = "neighbours" if key == "k" else key
        raise click.UsageError(f"--{flag} does not apply to {fields['name']}")
    return method_from_dict(fields | given)
