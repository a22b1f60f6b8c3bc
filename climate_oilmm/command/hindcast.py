"""`climate-oilmm hindcast`."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option, echo

from climate_oilmm.command.options import Fitting, InputFile, Mapped, Outside, parse_time
from climate_oilmm.errors import InputError


def hindcast(
    source: InputFile,
    fitting: Fitting,
    outside: Outside,
    mapping: Mapped,
    start: Annotated[
        str | None, Option(metavar="TIME", help="The first time to forecast, as 1999-07.")
    ] = None,
    leave_out: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Cross-validate, leaving out N years at a time."),
    ] = None,
    steps: Annotated[int, Option(metavar="N", min=1, help="The length of each forecast.")] = 12,
    every: Annotated[int, Option(metavar="N", min=1, help="Steps between forecasts.")] = 1,
    refit_every: Annotated[
        int | None, Option(metavar="N", min=1, help="Steps between fits. One fit by default.")
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="The forecasts: .nc or .zarr.")
    ] = None,
    scores: Annotated[
        Path | None, Option(metavar="FILE", help="Scores by lead, season and place: .nc or .zarr.")
    ] = None,
    figures: Annotated[Path | None, Option(metavar="DIR", help="Draw the skill by lead.")] = None,
) -> None:
    """Score forecasts of the past against the usual baselines.

    Example: climate-oilmm hindcast sst.nc --start 1999 --every 5 --scores scores.nc
    """
    from climate_oilmm import verification
    from climate_oilmm.command import inputs, outputs
    from climate_oilmm.files.results import check_destination

    if start is None and leave_out is None:
        raise BadParameter("Give it, or --leave-out.", param_hint="'--start'")
    paths = inputs.input_paths(source, mapping.grid, mapping.terrain, *outside.paths)
    for path in filter(None, (out, scores)):
        check_destination(path, paths, [".nc", ".zarr"])
    if out and scores and out.resolve() == scores.resolve():
        raise InputError(f"--out and --scores are both {out}. Give each a name of its own.")
    outputs.check_figures(figures, paths)
    mapping.check(steps)
    if mapping.region and not mapping.grid:
        raise InputError("--region is what a grid covers. Give --grid too.")
    options = fitting.keywords() | inputs.read_outside(outside, source)
    target = None if mapping.grid is None else inputs.read_target(mapping.grid, source)
    heights = inputs.read_terrain(mapping.terrain)
    data = inputs.read_data(source)
    layout = data.field().layout
    field, *others = inputs.chosen_fields(layout, source)
    if others:
        raise InputError(f"A hindcast scores one of the fields. Name it, as in -v {field}.")
    data.announce("Hindcasting")
    past = verification.hindcast(
        data.dataset,
        data.variable,
        start=parse_time(start or ""),
        leave_out=leave_out,
        steps=steps,
        every=every,
        refit_every=refit_every,
        time_dim=data.time_dim,
        **options,
    )
    past = mapping.applied(past[field] if field else past, target, heights)
    if out is not None:
        outputs.save_result(past.to_dataset(), out, "the forecasts by start and lead", source)
    echo(past.summary().to_string(float_format="{:.3f}".format, na_rep=""))
    if scores is not None:
        outputs.save_result(outputs.score_dataset(past), scores, "the scores", source, first="lead")
    if figures is not None:
        for name, tag in outputs.figure_names(layout.only(field) if field else layout):
            what = "skill by lead, beside the baselines"
            outputs.save_figure(past.plot.skill(variable=name), figures / f"skill{tag}.png", what)
