"""The commands. Each parses its arguments, and calls the public functions."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, get_args

import click

import flowkit as fk
from flowkit.cli.options import (
    EXECUTION_PARAMETERS,
    SCORING_PARAMETERS,
    create_options,
    is_existing_path,
    parse_arguments,
    parse_ensembles,
    parse_keywords,
    parse_predictions,
)
from flowkit.errors import (
    InputError,
    RegressionError,
    convert_keywords_to_flags,
    format_bullets,
    format_count,
    format_list,
)
from flowkit.options import MODEL_OPTIONS, REPAIRS, Encoding

if TYPE_CHECKING:
    import xarray as xr

    from flowkit.io.files import AnyPath

_MAX_CHANGE_COUNT = 200
_PIV_OPTIONS = ("origin", "program", "pixel_size", "time_step")
_DATA = click.option("--data", required=True, metavar="ROOT", help="The dataset's directory.")
_FORCE = click.option(
    "--force", is_flag=True, help="Replace files that this command did not write, or that were edited; never an input."
)
_BENCHMARK_HELP = (
    "BENCHMARK is sintel, kitti2015, kitti2012, spring, robust-spring, shof, mhof, piv, piv-cai, middlebury, chairs, "
    "things, hd1k, tartanair, viper, custom, frames or a manifest's path. "
    "It may also be one ground truth file followed by its prediction, or results files, which are merged and not "
    "scored again. Beside results, --data, --pred and --uncertainty say where their files have moved."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(fk.__version__)
def flowkit() -> None:
    """Evaluate optical flow: official numbers, pitfall checks and reports. Try: flowkit demo"""


@flowkit.command(epilog=_BENCHMARK_HELP, params=[*SCORING_PARAMETERS])
@click.option("--json", "as_json", is_flag=True, help="Print every score and check as JSON.")
@click.option(
    "--format",
    "table_format",
    type=click.Choice(["text", "latex", "markdown", "csv"]),
    default="text",
    help="How to print the headline table.",
)
@click.option("--columns", metavar="SCORES", help="The headline table's columns, such as epe/all,fl/noc.")
@click.option("--intervals", is_flag=True, help="Print intervals in LaTeX too.")
@click.option("--save", metavar="FILE.nc", help="Keep the results, to report or verify later.")
@click.option("--explain", metavar="NUMBER", help="Say which convention, region or rule gives a paper's number.")
@_FORCE
def score(
    as_json: bool,
    table_format: str,
    columns: str | None,
    intervals: bool,
    save: str | None,
    explain: str | None,
    force: bool,
    strict: bool,
    **arguments: Any,
) -> int:
    """Score saved predictions, and print the tables and verdicts."""
    from flowkit.reporting import summary
    from flowkit.reporting.tables import build_headline_table
    from flowkit.results.explain import parse_quoted_number
    from flowkit.results.storage import create_results_output, encode_results

    is_text = table_format == "text"
    if as_json and (columns or not is_text):
        option = f"--columns {columns}" if columns else f"--format {table_format}"
        raise click.UsageError(f"{option} describes a table, and --json prints none. Remove one of the two options.")
    if explain is not None:
        parse_quoted_number(explain)
    output, results, changes, regressions = _load_or_score(
        lambda inputs, _: create_results_output(save, force, inputs) if save else None, **arguments
    )
    verdicts = fk.check(results)
    if output:
        output.save(encode_results(results))

    explanation = None if explain is None else fk.explain(results, explain)
    if as_json:
        click.echo(summary.to_json(results, fk.summarize(results), verdicts, changes, explanation).decode())
    elif is_text:
        click.echo(summary.format_summary(results, verdicts, summary.build_main_breakdowns(results), columns))
    else:
        table = build_headline_table(results, verdicts, columns)
        text = (
            table.to_latex(intervals=intervals) if table_format == "latex" else getattr(table, f"to_{table_format}")()
        )
        click.echo(text.rstrip("\n"))
        click.echo(summary.format_verdicts(verdicts), err=True)
    if explanation and not as_json:
        click.echo(f"\n{summary.wrap_text(explanation.text)}", err=not is_text)
    return _report_status(verdicts["status"], strict, changes, regressions)


@flowkit.command(epilog=_BENCHMARK_HELP, params=[*SCORING_PARAMETERS])
@click.option("--out", required=True, metavar="DIR", help="The output directory for the report.")
@click.option("--template", metavar="FILE", help="Your edited report notebook.")
@click.option("--pictures/--no-pictures", default=True, help="Without pictures, no image of the data is embedded.")
@_FORCE
def report(out: str, template: str | None, pictures: bool, force: bool, strict: bool, **arguments: Any) -> int:
    """Score saved predictions, and render a report."""
    from flowkit.reporting import kernel_pool

    # The kernel starts first, so that its imports overlap with those below.
    click.get_current_context().with_resource(kernel_pool.start_kernels())

    from flowkit.io.files import expand_path
    from flowkit.reporting.runner import ReportDirectory
    from flowkit.reporting.summary import format_summary

    create_output = partial(ReportDirectory, out, template and expand_path(template), force)
    output, results, changes, regressions = _load_or_score(create_output, **arguments)
    page = output.write(results, convert_keywords_to_flags, pictures=pictures)
    verdicts = fk.check(results)
    click.echo(f"{format_summary(results, verdicts, [])}\n\nReport: {page}")
    return _report_status(verdicts["status"], strict, changes, regressions)


@flowkit.command()
@click.argument("study")
@click.option("--out", required=True, metavar="DIR", help="The output directory for the overview and the reports.")
@click.option("--reports/--no-reports", default=True, help="Without reports, write only the scores and the main table.")
@_FORCE
def run(
    study: str,
    out: str,
    reports: bool,
    force: bool,
    hash: bool,
    workers: int | None,
    scheduler: str | None,
    verify: str | None,
    strict: bool,
) -> int:
    """Run a study's models, score and render its benchmarks, and print the main table."""
    from flowkit.evaluation.executor import connect_to_cluster
    from flowkit.reporting.runner import RESULTS
    from flowkit.results.metadata import get_metadata
    from flowkit.workflows.study import create_study_output
    from flowkit.workflows.study_file import OVERVIEW, read_study

    definition = read_study(study, out)
    if verify:
        files = {name: os.path.join(verify, name, RESULTS) for name in definition.entries}
        earlier = {name: _load_hashed_results(file) for name, file in files.items()}
        create_study_output(definition, out, force, files.values())  # refuses to replace the earlier results
    regressions = None
    try:
        with connect_to_cluster(scheduler) as executor:
            runs = fk.run_study(
                study, out, reports=reports, hash=bool(hash or verify), workers=workers, executor=executor, force=force
            )
    except RegressionError as error:
        runs = dict(error.results)
        regressions = list(error.regressions)

    click.echo(f"{fk.benchmark_table(runs, **definition.table)}\n")
    statuses: list[str] = []
    changes = []
    for name, results in runs.items():
        problems = fk.check(results).query("status in ['fail', 'warn']")
        statuses.extend(problems["status"])
        labels = dict.fromkeys(f"{problem.id} ({problem.status})" for problem in problems.itertuples())
        click.echo(f"{name}: {get_metadata(results).coverage}; {format_list([*labels]) or 'no check failed or warned'}")
        if verify:
            changes += [f"{name}: {change}" for change in fk.verify(results, earlier[name])]
    click.echo(f"Overview: {os.path.join(out, OVERVIEW)}" if reports else f"Wrote {out}")
    return _report_status(statuses, strict, changes if verify else None, regressions)


@flowkit.command()
@click.option(
    "--out",
    default="flowkit-demo",
    show_default=True,
    metavar="DIR",
    help="The output directory for the samples and the reports.",
)
@_FORCE
def demo(out: str, force: bool) -> None:
    """Render every report on synthetic samples; nothing is downloaded."""
    click.echo(
        "Writing synthetic samples, running classical estimators on them, and rendering the reports.",
        err=True,
    )
    click.echo(f"Open {fk.demo(out, force=force)}")


@flowkit.command()
@click.argument("benchmark")
@_DATA
@click.option(
    "--method",
    default="dis",
    show_default=True,
    help="FILE.py:NAME, MODULE:NAME or FILE.onnx; or zero, farneback, dis or correlation (window vectors).",
)
@click.option("--out", required=True, metavar="DIR", help="The output directory for the predictions.")
@click.option("--size", type=click.IntRange(8), nargs=2, metavar="HEIGHT WIDTH", help="Resize the frames to this size.")
@click.option(
    "--argument",
    multiple=True,
    metavar="NAME=VALUE",
    help="A keyword argument for the model or its factory. A Python literal is evaluated; other values are strings.",
)
@click.option(
    "--workers",
    type=click.IntRange(1),
    metavar="N",
    help="Threads that call the model; by default 1, or one for each core for a built-in estimator.",
)
@_FORCE
def predict(
    data: str,
    method: str,
    argument: tuple[str, ...],
    workers: int | None,
    split: str | None,
    only: tuple[str, ...],
    **options: Any,
) -> None:
    """Run a model or a classical estimator over a dataset. After a failure, the same command resumes."""
    if workers is None and method not in fk.estimators.NAMES:
        workers = 1
    keywords = parse_keywords({"split": split, "only": only}, ())
    keywords |= {name: value for name, value in options.items() if value is not None}
    fk.predict(method, root=data, arguments=parse_arguments(argument), workers=workers, **keywords)
    click.echo(f"Wrote {options['out']}")


@flowkit.command()
@click.argument("benchmark")
@_DATA
@click.option("--pred", required=True, metavar="DIR", help="Predictions on the test split.")
@click.option(
    "--out", required=True, metavar="PATH", help="KITTI's zip file, or the directory for Sintel's or Spring's packer."
)
@_FORCE
def submit(benchmark: str, data: str, pred: str, out: str, force: bool, **options: Any) -> None:
    """Check and pack predictions for KITTI's, Sintel's or Spring's server."""
    ((name, path),) = parse_predictions([pred]).items()
    keywords = {option: values[name] for option, values in parse_keywords(options, [name]).items()}
    click.echo(f"Wrote {fk.submit(benchmark, data, path, out, force=force, **keywords)}")


@flowkit.command()
@click.argument("source")
@click.argument("target")
@click.option("--picture", is_flag=True, help="Write a colour picture; a .png is otherwise KITTI flow.")
@click.option(
    "--limit",
    type=click.FloatRange(0, min_open=True),
    metavar="PX",
    help="The picture's speed of full colour.",
)
@click.option("--encoding", type=click.Choice(get_args(Encoding)), default="kitti", help="Of a 16-bit PNG source.")
@_FORCE
def convert(**arguments: Any) -> None:
    """Convert a flow file to another format, or to a picture."""
    click.echo(convert_keywords_to_flags(fk.convert(**arguments)))


@flowkit.group()
def data() -> None:
    """Inspect datasets."""


@data.command("verify")
@click.argument("benchmark")
@_DATA
@click.option("--strict", is_flag=True, help="Exit with 1 if anything is absent.")
def verify_data(benchmark: str, data: str, split: str | None, strict: bool) -> int:
    """Read a dataset, and list its missing files and their source."""
    found, gaps = fk.verify_data(benchmark, data, split)
    click.echo("\n".join([found, *(gaps or ["Nothing is absent."])]))
    return int(strict and bool(gaps))


@flowkit.command()
@click.argument("directory")
def notebooks(directory: str) -> None:
    """Copy the lessons, the explorer, the report templates, and three papers' protocols as studies."""
    copied, kept = fk.copy_notebooks(directory)
    message = f"Copied {format_count(len(copied), 'file')} to {directory}."
    click.echo(f"{message} Kept your {format_list(kept)}." if kept else message)


# These options are added last, so that --help lists the required ones first.
run.params += create_options("hash") + EXECUTION_PARAMETERS
predict.params += create_options("split", "only")
predict.params += create_options(*(name for name in MODEL_OPTIONS if name not in ("size", "arguments")), of_model=True)
submit.params += create_options("encoding", *(name for name in REPAIRS if name not in _PIV_OPTIONS))
verify_data.params += create_options("split")


def _load_or_score[T](
    create_output: Callable[[Iterable[AnyPath], list[str]], T],
    benchmark: str,
    files: tuple[str, ...],
    data: str | None,
    pred: tuple[str, ...],
    workers: int | None,
    scheduler: str | None,
    verify: str | None,
    fail_if_worse_than: str | None,
    tolerance: str | None,
    **options: Any,
) -> tuple[T, xr.Dataset, list[str] | None, list[str] | None]:
    """Return the output, the results and, if requested, the changes and the regressions, for score and report.

    ``create_output`` gets all input files, and the results files among them. It is called before any scoring, so that
    a conflict with existing files is reported at once.
    """
    from flowkit.datasets.manifest import is_manifest_path
    from flowkit.evaluation.api import iter_inputs
    from flowkit.evaluation.executor import connect_to_cluster
    from flowkit.io.files import expand_path
    from flowkit.reporting.runner import RESULTS, iter_scored_files
    from flowkit.results.provenance import parse_tolerance
    from flowkit.results.storage import is_results_file

    earlier_files = []
    if verify:
        earlier_files = [os.path.join(verify, RESULTS) if expand_path(verify).is_dir() else verify]
        earlier = _load_hashed_results(*earlier_files)
    if fail_if_worse_than is not None:
        earlier_files.append(fail_if_worse_than)
        reference = fk.load_results(fail_if_worse_than)
        parse_tolerance(tolerance or "0%")
    elif tolerance:
        raise click.UsageError(f"--tolerance {tolerance} needs --fail-if-worse-than RESULTS.nc. Add that option.")

    is_netcdf = benchmark.lower().endswith(".nc")
    may_be_ground_truth = not data and (pred or files)
    if any(map(is_results_file, [benchmark, *files])) or (is_netcdf and not may_be_ground_truth):
        if scheduler:
            raise click.UsageError(f"--scheduler {scheduler} cannot apply: results are not scored again.")
        stored_files = [benchmark, *files] if is_netcdf else [*files]
        results = _reopen_results(stored_files, None if is_netcdf else benchmark, data, pred, options)
        output = create_output(chain(earlier_files, stored_files, iter_scored_files(results)), stored_files)
    else:
        if len(files) > 1:
            raise click.UsageError("Pass one prediction after a ground truth file, or several methods with --pred.")
        if data is None and expand_path(benchmark).is_file() and not is_manifest_path(benchmark):
            data = benchmark
            benchmark = "custom"
        predictions = parse_predictions(pred + files)
        ensembles = parse_ensembles(options.pop("ensemble"))
        if data is None or not (predictions or ensembles):
            raise click.UsageError("Pass the dataset's directory with --data, and the predictions with --pred.")
        keywords = parse_keywords(options, predictions | ensembles)
        keywords["ensemble"] = ensembles
        if verify:
            keywords["hash"] = True
        output = create_output(chain(earlier_files, iter_inputs(benchmark, data, predictions, keywords)), [])
        with connect_to_cluster(scheduler) as executor:
            results = fk.evaluate(benchmark, data, predictions, workers=workers, executor=executor, **keywords)
    regressions = fk.find_regressions(results, reference, tolerance or "0%") if fail_if_worse_than else None
    return output, results, fk.verify(results, earlier) if verify else None, regressions


def _reopen_results(
    files: list[str], benchmark: str | None, data: str | None, pred: tuple[str, ...], options: dict[str, Any]
) -> xr.Dataset:
    """Merge results files, and pass the other arguments to `flowkit.reopen`."""
    from flowkit.results.metadata import get_metadata

    results = fk.merge(files)
    methods = get_metadata(results).methods
    paths: str | dict[str, str] = parse_predictions(pred)
    if len(pred) == len(methods) == 1 and is_existing_path(pred[0]):
        paths = pred[0]  # a single method needs no name
    return fk.reopen(results, benchmark=benchmark, data=data, pred=paths, **parse_keywords(options, methods))


def _load_hashed_results(path: str) -> xr.Dataset:
    """Load the earlier results for --verify."""
    results = fk.load_results(path)
    if "sha256" not in results:
        raise InputError(f"{path} has no hashes of its inputs to verify against. Score again with --hash.")
    return results


def _report_status(
    verdict_statuses: Iterable[str], strict: bool, changes: list[str] | None, regressions: list[str] | None = None
) -> int:
    """Print the ``changes`` and the ``regressions``, unless they are None, and return the exit status."""
    if changes:
        click.echo(format_bullets("Changed:", changes, _MAX_CHANGE_COUNT), err=True)
    elif changes is not None:
        click.echo("Verified: the same files and scores.", err=True)
    if regressions:
        raise RegressionError(regressions)
    if regressions is not None:
        click.echo("No headline score is worse than the reference by more than the tolerance.", err=True)
    return int(bool(changes) or (strict and "fail" in set(verdict_statuses)))
