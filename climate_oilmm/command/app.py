"""The entry point: the list of commands, and how errors and warnings reach the user."""

import ast
import re
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import typer

from climate_oilmm.command import options
from climate_oilmm.command.catalog import catalog
from climate_oilmm.errors import InputError

# Keywords of the library that the command has as options of the same name.
_KEYWORDS = (
    "n_modes|time_dim|date_format|decimal|encoding|missing|refit_every|every|start|steps"
    "|stations|units|ignore|sheet|skip_rows|leave_out|predictor_lag|threshold"
)
# The library's remedies are Python. Each pattern gives the option that does the same.
_AS_OPTIONS = [
    (r"ds\.sel\((\w+)=.*combine_first.*", r"--merge \1, or in Python \g<0>"),
    (r"ds\.isel\((\w+)=0\), or average over it, ds\.mean\(.*\)", r"with --select \1=LABEL"),
    (r"\bfit\(('[^']*')\)", r"--variable \1"),
    (r"\bvariables=\[\.\.\.\]", "--variable"),
    (r"\bcolumns=(?=\.)", "--column"),
    (r"\b(missing|ignore)=\[(.*?)\]", r"\1=\2"),
    (r"\bbase_period=\('?(.*?)'?, '?(.*?)'?\)", r"--base-period \1/\2"),
    (r"(?<=[ /])None(?=/| holds| reaches)", ""),
    (r"update\(data, predictors=\.\.\.\)", "--predictors FILE"),
    (r"\bguidance=(?= )", "--guidance"),
    (r"\bguidance_region=\w*", "--guidance-region REGION"),
    (r"regrid\(resolution, region=(.*?)\)", r"--grid DEGREES --region \1"),
    (r"set attrs\['units'\]\.", "give a table's with --units."),
    (r"\b(trend|climatology)=False", r"--no-\1"),
]


def _run(given: Any, **_: Any) -> None:
    """Run the command whose options typer has gathered, unless it has run itself."""
    if given is not None:
        options.check_needs(given)
        # Imported only now, so that --help does not wait for the library.
        from climate_oilmm.command import commands

        getattr(commands, type(given).__name__.removesuffix("Command").lower())(given)


app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    result_callback=_run,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
for name in ("Demo", "Fit", "Outliers", "Update", "Forecast", "Verify", "Fill", "Hindcast"):
    app.command(name.lower())(getattr(options, f"{name}Command"))
app.command()(catalog)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("climate-oilmm"))
        raise typer.Exit


@app.callback()
def _overview(
    _: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version."),
) -> None:
    """Spatial modes, gap filling and forecasts for climate grids and station networks.

    Start with: climate-oilmm demo
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and give the exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # A batch system's time limit should clear away drafts, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            # Either type of date will do, and the advice is for Python.
            warnings.filterwarnings("ignore", "Unable to decode time axis into full numpy")
            return app(arguments, prog_name="climate-oilmm", standalone_mode=False) or 0
    except typer.TyperException as error:
        _complain("Error", f"{error.format_message()} See --help.")
        return 2
    except (InputError, OSError, MemoryError) as error:
        _complain("Error", str(error) or "Out of memory. Cut the data by --period, --lat or --lon.")
        return 1
    except SystemExit as stop:
        return int(stop.code or 0)
    except RuntimeError as error:
        if not str(error).startswith("NetCDF"):
            raise
        _complain("Error", f"An input is damaged ({error}). Fetch it again.")
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)


def _complain(kind: str, message: str) -> None:
    """Print an error or a warning as one line."""
    message = " ".join(map(_table_options, message.splitlines()))
    for pattern, option in _AS_OPTIONS:
        message = re.sub(pattern, option, message)
    message = re.sub(rf"\b({_KEYWORDS})=", lambda found: f"{options.flag(found[1])} ", message)
    typer.echo(f"{kind}: {message}", err=True)


def _table_options(line: str) -> str:
    """Spell a line that is a call of `read_stations` as the command's options."""
    if not line.startswith("    read_stations("):
        return line
    try:
        keywords = ast.parse(line.strip(), mode="eval").body.keywords  # type: ignore[attr-defined]
        given = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
    except (SyntaxError, ValueError, AttributeError):
        return line
    words = []
    for name, value in given.items():
        flag = {"name": "variable", "variables": "variable", "columns": "column"}.get(name, name)
        if isinstance(value, dict):
            value = [f"{key}={entry or ''}" for key, entry in value.items()]
        for entry in value if isinstance(value, list) else [value]:
            words.append(shlex.join([options.flag(flag), str(entry)]))
    return " ".join(dict.fromkeys(words))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _complain("Warning", str(message))
