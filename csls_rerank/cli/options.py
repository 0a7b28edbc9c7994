"""Options that several commands share, and the checks that come before any work."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)
_OUTPUT_NAMES = ("output", "index_output", "plot")

FORMATS = ("txt", "tsv", "csv", "json", "jsonl", "npz", "parquet")
_SAME_FORMAT = {"": "txt", "run": "trec", "ndjson": "jsonl"}
_PLOT_FORMATS = ("", "png", "pdf", "svg", "jpg", "jpeg", "webp", "tif", "tiff", "eps", "ps")
_NO_INDEX_FORMATS = (*FORMATS, "trec", "run", "npy", "faiss", "pkl", "gz", "zip", "xlsx")


class _Reference(click.ParamType):
    name = "FILE|self"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return value if value == "self" else INPUT.convert(value, param, ctx)


REFERENCE = _Reference()


class CheckedCommand(click.Command):
    """Refuses, before any work, an output that would replace an input or cannot be written.

    It hands the command an `output` for its output options, and a `reader` for its columns.
    """

    def invoke(self, ctx: click.Context) -> Any:
        params = ctx.params
        paths = {name: value for name, value in params.items() if isinstance(value, Path)}
        for output in (paths.pop(name) for name in _OUTPUT_NAMES if name in paths):
            _check_writable(output, list(paths.values()))
        if params.get("plot") and _extension(params["plot"]) not in _PLOT_FORMATS:
            raise _unknown_format(params["plot"], _PLOT_FORMATS)
        if (index := params.get("index_output")) and _extension(index) in _NO_INDEX_FORMATS:
            raise click.UsageError(f"an index is no {index.suffix} file; name it {index.stem}.csls")
        if "as_json" in params:
            known = (*FORMATS, "trec", "run") if self.name == "search" else FORMATS
            format_ = _format(params["output"], params.pop("as_json"), known)
            from .output import Output

            params["output"] = Output(params["output"], format_)
        if "id_columns" in params:
            from .files import Reader

            params["reader"] = Reader(params.pop("vector_columns"), params.pop("id_columns"))
            params["reader"].check_columns(list(paths.values()))
        return super().invoke(ctx)


def _check_writable(output: Path, others: list[Path]) -> None:
    if not output.parent.is_dir():
        raise click.ClickException(f"cannot write {output}: its folder does not exist")
    for path in others:
        both_exist = output.exists() and path.exists()
        if output.samefile(path) if both_exist else output.resolve() == path.resolve():
            raise click.ClickException(
                f"{output} is also an input or another output; choose a different name"
            )


def _extension(path: Path) -> str:
    return path.suffix[1:].lower()


def _format(path: Path | None, as_json: bool, known: tuple[str, ...]) -> str:
    extension = _extension(path) if path else ""
    format_ = _SAME_FORMAT.get(extension, extension)
    if path and format_ not in known:
        raise _unknown_format(path, known)
    if as_json and format_ not in ("txt", "json"):
        raise click.UsageError(f"--json does not go with {path}; drop it, or write a .json file")
    if format_ == "parquet":
        import_module(".parquet", __package__)  # says now if pyarrow is missing
    return "json" if as_json else format_


def _unknown_format(path: Path, known: tuple[str, ...]) -> click.UsageError:
    listed = ", ".join(f".{extension}" for extension in known if extension)
    return click.UsageError(
        f"cannot write {path} as {path.suffix}; end its name in one of {listed}"
    )


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _column_option(flag: str, name: str, what: str) -> Callable[[Any], Any]:
    text = f"The Parquet column of {what}; repeat it if the files differ."
    return click.option(flag, name, multiple=True, metavar="NAME", help=text)


engine_option = click.option(
    "--index", "engine", type=INPUT, help="The FAISS file that a sidecar was fitted on."
)
candidates_option = click.option(
    "--candidates", type=int, help="Search depth; calibrated by default."
)
query_ids_option = click.option("--query-ids", type=INPUT, help="The id of each query.")
cutoffs_option = click.option(
    "-k", type=int, multiple=True, default=(1, 5, 10), help="Cut-off; repeatable."
)
vector_options = _together(
    _column_option("--vector-column", "vector_columns", "vectors"),
    _column_option("--id-column", "id_columns", "ids"),
    click.option("--threads", type=int, help="All cores by default."),
)
index_and_queries = _together(
    click.argument("path", metavar="INDEX", type=INPUT),
    click.argument("queries", type=INPUT),
    engine_option,
    click.option("--reference", type=REFERENCE, help="Fit now, if INDEX is not fitted yet."),
    vector_options,
)
output_options = _together(
    click.option("--json", "as_json", is_flag=True, help="JSON instead of a table."),
    click.option("-o", "--output", type=OUTPUT, help="Write here, as the extension says."),
)
method_options = _together(
    click.option(
        "--method",
        "name",
        metavar="NAME",
        help="robust, csls, inverted-softmax, sinkhorn or cosine.",
    ),
    click.option("--neighbours", "k", type=int, help="The k of CSLS."),
    click.option("--weight", type=float, help="Scales the penalty."),
    click.option("--temperature", type=float, help="By default, follows the data."),
    click.option("--whitening", type=float, help="Its strength, for robust; 0 is none."),
)


def chosen_method(earlier: Any, *, name: str | None, **flags: Any) -> Any:
    """Without a name, the settings amend the `earlier` method."""
    from ..correction.methods import METHODS, method_from_dict, method_to_dict

    if name is not None and name.lower() not in METHODS:
        raise click.UsageError(f"--method must be one of {', '.join(METHODS)}, got {name!r}")
    fields = method_to_dict(earlier if name is None else METHODS[name.lower()]())
    given = {key: value for key, value in flags.items() if value is not None}
    for key in given.keys() - fields.keys():
        suited = [other for other, kind in METHODS.items() if key in method_to_dict(kind())]
        raise click.UsageError(
            f"--{'neighbours' if key == 'k' else key} does not apply to {fields['name']}; "
            f"it goes with --method {' or '.join(suited)}"
        )
    return method_from_dict(fields | given)
