"""A command replaces only the unmodified files that it wrote, and never an input."""

import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
from support import synthetic
from support.files import get_error_message
from support.reports import run_notebook, run_template
from support.synthetic import SIZE, create_flow, create_random_flow

import flowkit as fk
from flowkit.reporting import runner
from flowkit.workflows import study

SCORE_ARGUMENTS = "piv --data d --pred pred"
DIRECTORIES = (".", "out", "out/piv", "pred", "d", "d/flow")
FILE_NAMES = (
    "a.flo",
    "b.flo",
    "results.nc",
    "report.html",
    "index.html",
    "pairs.csv",
    "tables/headline.tex",
    "scores.csv",
)


def read_files(directory):
    """Return the content of each file by path, except hidden files and the staging directories of resumable runs."""
    files = (file for file in Path(directory).rglob("*") if file.is_file() and not file.name.startswith("."))
    return {file: file.read_bytes() for file in files if not file.full_match("**/.flowkit-*/**")}


def write_text(path, text="user data"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def write_kitti_frames(directory, count):
    for number in range(count):
        for suffix, frame in zip((10, 11), synthetic.create_shifted_frames(1, 0, size=(8, 12)), strict=True):
            synthetic.write_array(f"{directory}/{number:06d}_{suffix}.png", frame)


@pytest.fixture
def home_directory(tmp_path, monkeypatch):
    """Use `tmp_path` as the working directory and as ~, with a dataset in d/, predictions in pred/ and study.yml."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    ground_truths = {name: create_random_flow(seed) for seed, name in enumerate("ab")}
    synthetic.write_custom(Path("d"), ground_truths, [synthetic.create_shifted_frames(1, 0)] * 2)
    synthetic.write_predictions(
        Path("pred"), {name: ground_truth + 0.5 for name, ground_truth in ground_truths.items()}
    )
    write_text("study.yml", "benchmarks: {piv: {data: d}}\nmethods: {m: {predictions: {piv: pred}}}\n")
    return tmp_path


def patch_renderer(monkeypatch):
    """Replace notebook rendering with a mock that writes random content to the output files."""

    def render_jobs(jobs, concurrent_task, worker_count=1):
        concurrent_task()
        for job in jobs:
            table = "benchmarks" if job.name == "overview" else "headline"
            for name in (f"{job.name}.html", f"{job.name}.ipynb", f"tables/{table}.tex"):
                write_text(job.directory / name, os.urandom(8).hex())

    monkeypatch.setattr(runner, "render_jobs", render_jobs)
    monkeypatch.setattr(study, "render_jobs", render_jobs)


@pytest.fixture
def mock_rendering(monkeypatch):
    patch_renderer(monkeypatch)


OUTPUT_PATHS = {
    "predict piv --data d --method zero --out out": "out/a.flo",
    f"report {SCORE_ARGUMENTS} --out out": "out/report.ipynb",
    f"report {SCORE_ARGUMENTS} --out out --eps 0.1": "out/tables/headline.tex",
    "run study.yml --out out": "out/piv/results.nc",
    "run study.yml --out out --hash": "out/index.html",
    f"score {SCORE_ARGUMENTS} --save out/r.nc": "out/r.nc",
    "convert pred/a.flo out/a.npy": "out/a.npy",
    "convert pred/a.flo out/a.png --picture": "out/a.png",
}


@pytest.mark.parametrize("command", OUTPUT_PATHS)
@pytest.mark.slow
def test_unrecorded_or_modified_file_requires_force(home_directory, mock_rendering, cli, command):
    file = write_text(OUTPUT_PATHS[command])
    for cause in ("record", "(changed|modified)"):
        files_before = read_files(home_directory)
        message = get_error_message(cli(*command.split()))
        assert re.search(f"{file} .*{cause}", message) and "--force" in message
        assert read_files(home_directory) == files_before
        assert cli(*command.split(), "--force").status == 0
        assert file.read_bytes() != b"user data"
        assert cli(*command.split()).status == 0
        write_text(file)


@pytest.mark.parametrize("command", OUTPUT_PATHS)
def test_output_conflict_is_reported_before_inputs_are_read(home_directory, cli, command):
    for name in ("pred/a.flo", "d/image1/a.png", OUTPUT_PATHS[command]):
        write_text(name, "corrupt")
    assert "--force" in get_error_message(cli(*command.split()))


@pytest.mark.parametrize(
    ("command", "input_path"),
    [
        ("predict piv --data d --method zero --out d/flow", "d/flow/a.flo"),
        ("predict piv --data d --method zero --only id=a --out link", "link/a.flo"),
        (f"score {SCORE_ARGUMENTS} --save d/pairs.csv", "d/pairs.csv"),
        (f"score {SCORE_ARGUMENTS} --save pred/b.flo", "pred/b.flo"),
        ("score r.nc --save ./r.nc", "r.nc"),
        (f"score {SCORE_ARGUMENTS} --verify r.nc --save r.nc", "r.nc"),
        (f"report {SCORE_ARGUMENTS} --template report.ipynb --out .", "report.ipynb"),
        ("report piv --data d --pred scores.csv --out .", "scores.csv"),
        ("convert d/flow/a.flo link/a.flo", "link/a.flo"),
    ],
)
def test_input_is_never_replaced(home_directory, cli, command, input_path):
    os.symlink("d/flow", "link")
    write_text("scores.csv", "id,file\na,pred/a.flo\nb,pred/b.flo\n")
    shutil.copy(fk.copy_notebooks("notebooks")[0][-1], "report.ipynb")
    if input_path == "r.nc":
        assert cli("score", *SCORE_ARGUMENTS.split(), "--hash", "--save", "r.nc").status == 0
    files_before = read_files(home_directory)
    assert re.search(rf"\binput\b.*{input_path}", get_error_message(cli(*command.split(), "--force")))
    assert read_files(home_directory) == files_before


@pytest.mark.slow
def test_report_in_prediction_directory_keeps_predictions_and_reruns_in_place(home_directory, cli, monkeypatch):
    assert cli("predict", "piv", "--data", "d", "--method", "zero", "--out", "run").status == 0
    predictions = read_files("run")
    with monkeypatch.context() as patch:
        patch_renderer(patch)
        assert cli("report", "piv", "--data", "d", "--pred", "run", "--out", "run").status == 0
    assert predictions.items() <= read_files("run").items()

    results_bytes = Path("run/results.nc").read_bytes()
    assert cli("report", "run/results.nc", "--convention", "pooled", "--out", "run").status == 0
    assert Path("run/results.nc").read_bytes() == results_bytes
    assert predictions.items() <= read_files("run").items()
    tables = read_files("run/tables")
    assert b"pooled convention" in tables[Path("run/tables/headline.md")]

    notebook = nbformat.read("run/report.ipynb", 4)
    notebook.cells[5:] = []
    nbformat.write(notebook, "start.ipynb")
    monkeypatch.chdir("run")
    assert "pooled convention" in run_notebook("../start.ipynb", save_figures=False)[0]
    monkeypatch.chdir(home_directory)
    assert read_files("run/tables") == tables


@pytest.mark.slow
def test_second_report_removes_only_files_of_first(home_directory, mock_rendering, cli):
    write_text(
        "study.yml",
        Path("study.yml").read_text().replace("{piv: {", "{first: {benchmark: piv, ").replace("piv:", "first:"),
    )
    user_files = [write_text("out/tables/user.tex"), write_text("out/first/notes.txt")]
    assert cli("run", "study.yml", "--out", "out").status == 0
    write_text("study.yml", Path("study.yml").read_text().replace("first", "second"))
    assert cli("run", "study.yml", "--out", "out").status == 0
    assert list(read_files("out/first")) == user_files[1:]
    assert user_files[0].read_text() == "user data" and Path("out/second/report.html").exists()


@pytest.mark.slow
def test_force_keeps_edited_file_without_replacement(home_directory, mock_rendering, cli):
    assert cli("run", "study.yml", "--out", "out").status == 0
    edited_file = write_text("out/piv/report.ipynb")
    write_text("study.yml", "benchmarks: {custom: {data: d}}\nmethods: {m: {predictions: {custom: pred}}}\n")
    assert cli("run", "study.yml", "--out", "out", "--force").status == 0
    assert read_files("out/piv") == {edited_file: b"user data"}


@pytest.mark.slow
def test_study_accepts_force_option(home_directory, mock_rendering, cli):
    write_text("out/index.html")
    write_text("study.yml", Path("study.yml").read_text() + "options: {force: true}\n")
    assert cli("run", "study.yml", "--out", "out").status == 0


def test_predictions_accumulate_with_one_sidecar_per_benchmark(home_directory):
    fk.samples.write_sintel("sintel", scenes=1, frames=2, size=(32, 48))
    fk.samples.write_kitti("kitti", pairs=1, size=(40, 60))
    model = fk.estimators.with_uncertainty(fk.estimators.zero)
    for name in ("clean", "final"):
        fk.predict(model, "sintel", "sintel", "p", only={"pass": name}, uncertainty_kind="variance")
    fk.predict(model, "kitti2015", "kitti", "p", uncertainty_kind="std")
    sintel = fk.open_predictions("sintel", "sintel", "p")
    kitti = fk.open_predictions("kitti2015", "kitti", "p")
    assert (sintel.sizes["pair"], sintel.uncertainty.kind, kitti.uncertainty.kind) == (2, "variance", "std")

    files_before = read_files("p")
    with pytest.raises(fk.InputError, match=r"std.*variance|variance.*std"):
        fk.predict(model, "sintel", "sintel", "p", only={"pass": "final"}, uncertainty_kind="std")
    fk.samples.write_kitti("kitti2012", year=2012, pairs=1, size=(40, 60))
    with pytest.raises(fk.InputError, match="kitti2015/training"):
        fk.predict(model, "kitti2012", "kitti2012", "p")
    with pytest.raises(fk.InputError, match=r"kitti2015/training.*kitti2012/training"):
        fk.evaluate("kitti2012", "kitti2012", "p")
    assert read_files("p") == files_before


@pytest.mark.slow
def test_submit_requires_test_split_and_keeps_user_zip(home_directory, cli):
    for split in ("training", "testing"):
        write_kitti_frames(f"k/{split}/image_2", 200)
    synthetic.write_kitti(Path("k"), [create_flow(1, size=(8, 12))] * 200)
    for split in ("training", "testing"):
        fk.predict(fk.estimators.zero, "kitti2015", "k", f"{split}-run/flow", split=split)
    submit = ("submit", "kitti2015", "--data", "k", "--out", "~/s.zip", "--pred")
    message = get_error_message(cli(*submit, "training-run"))
    assert re.search("kitti2015/training.*kitti2015/testing", message)
    message = get_error_message(cli("score", "kitti2015", "--data", "k", "--pred", "testing-run"))
    assert re.search("kitti2015/testing.*kitti2015/training", message)
    write_text("s.zip")
    assert "--force" in get_error_message(cli(*submit, "testing-run"))
    assert [cli(*submit, "testing-run", *flags).status for flags in (["--force"], [])] == [0, 0]
    assert Path("s.zip").read_bytes().startswith(b"PK")


def test_sample_generator_does_not_overwrite_data(home_directory):
    synthetic.write_kitti(Path("kitti"), [create_flow(1)])
    files_before = read_files(home_directory)
    for write, root in ((fk.samples.write_kitti, "kitti"), (fk.samples.write_piv, "d")):
        with pytest.raises(fk.InputError, match="force"):
            write(root)
    assert read_files(home_directory) == files_before


@pytest.mark.slow
def test_export_replaces_previous_run_and_keeps_user_files(home_directory):
    synthetic.write_predictions(Path("other"), dict.fromkeys("ab", create_flow(0)))
    user_file = write_text("paper/tables/user.tex")
    two_method_report = run_template(
        "flow", home_directory, benchmark="custom", data="d", pred=["pred", "other"], export="~/paper"
    )
    assert {"headline", "differences"} <= set(two_method_report.tables) and not Path("~").exists()
    one_method_report = run_template("flow", home_directory, benchmark="custom", data="d", pred="pred", export="paper")
    assert "differences" not in one_method_report.tables and not one_method_report.figures and user_file.exists()

    files_before = read_files("paper")
    with pytest.raises(fk.InputError, match=r"export.*custom"):
        run_template("piv", home_directory, data="d", pred="pred", export="paper")
    assert read_files("paper") == files_before
    write_text("paper/tables/metrics.tex")
    with pytest.raises(fk.InputError, match=r"metrics\.tex.*(changed|modified)"):
        run_template("flow", home_directory, benchmark="custom", data="d", pred="missing", export="paper")
    run_template("flow", home_directory, benchmark="custom", data="d", pred="pred", export="paper", force=True)
    assert read_files("paper") == files_before


@pytest.mark.slow
def test_every_path_expands_tilde(home_directory, mock_rendering, cli):
    synthetic.write_predictions(Path("maps"), dict.fromkeys("ab", np.ones(SIZE)), ".npy")
    score_arguments = "piv --data ~/d --pred m=~/pred --uncertainty m=~/maps"
    commands = [
        "notebooks ~/notebooks",
        "predict piv --data ~/d --method zero --out ~/p",
        f"score {score_arguments} --hash --save ~/r.nc",
        f"report {score_arguments} --verify ~/r.nc --template ~/notebooks/reports/piv.ipynb --out ~/report",
        "score ~/r.nc --verify ~/report",
        "score ~/d/flow/a.flo ~/pred/a.flo",
        "run ~/study.yml --out ~/study",
        "convert ~/pred/a.flo ~/a.npy",
        "data verify piv --data ~/d",
    ]
    assert {command: cli(*command.split()).status for command in commands} == dict.fromkeys(commands, 0)
    fk.write_flow("~/b.flo", fk.read_flow("~/a.npy"))
    fk.save_results(fk.load_results("~/r.nc"), "~/copy.nc")
    fk.samples.write_sintel("~/sintel", scenes=1, frames=2, size=(32, 48))
    write_text("v.txt", "# x y u v\n8 8 1 2")
    assert fk.read_vectors("~/v.txt").valid.all()
    assert all(map(os.path.exists, ("b.flo", "copy.nc", "sintel", "p", "study", "notebooks")))
    assert not Path("~").exists()


def draw_command(rng):
    """Return a random command and its input files. Its first token identifies the owner of its output."""
    directory, other_directory = rng.choices(DIRECTORIES, k=2)
    file = f"{directory}/{rng.choice(FILE_NAMES)}"
    predictions = rng.choice(["pred", other_directory])
    dataset_files = [path for path in Path("d").glob("*/[ab].*") if path.parent.name in ("flow", "image1", "image2")]
    dataset_files.append(Path("d/pairs.csv"))
    score_inputs = [*dataset_files, *Path(predictions).glob("[ab].flo")]
    return rng.choice(
        [
            (f"predict piv --data d --method {rng.choice(['zero', 'dis'])} --out {directory}", dataset_files),
            (f"predict piv --data d --method zero --only id={rng.choice('ab')} --out {directory}", dataset_files),
            (f"report piv --data d --pred {predictions} --out {directory}", score_inputs),
            (
                f"report {other_directory}/results.nc --convention pooled --out {directory}",
                [Path(other_directory, "results.nc")],
            ),
            (f"run study.yml --out {directory}", [*dataset_files, *Path("pred").glob("[ab].flo")]),
            (f"score piv --data d --pred {predictions} --eps {rng.random()} --save {file}", score_inputs),
            (f"convert {other_directory}/a.flo {directory}/{rng.choice('ab')}.flo", [Path(other_directory, "a.flo")]),
        ]
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_random_commands_in_one_directory_lose_no_data(home_directory, mock_rendering, cli, seed):
    rng = random.Random(seed)
    writers = {}
    outcomes = set()
    for _ in range(50):
        if rng.random() < 0.25:
            user_file = Path(rng.choice(DIRECTORIES[:3]), rng.choice(FILE_NAMES))
            writers.pop(write_text(user_file, f"user data {rng.random()}"), None)
        command, inputs = draw_command(rng)
        force = rng.random() < 0.15
        files_before = read_files(".")
        result = cli(*command.split(), *["--force"] * force)
        files_after = read_files(".")
        changed_files = {
            file for file in files_before.keys() | files_after.keys() if files_before.get(file) != files_after.get(file)
        }
        outcomes.add((result.status, bool(changed_files & files_before.keys())))

        assert not changed_files & set(inputs), command
        assert result.status == 0 or not changed_files, command
        for file in changed_files & files_before.keys():
            assert writers.get(file) == command.split()[0] or (force and file in files_after), (command, file)
        writers |= dict.fromkeys(changed_files, command.split()[0])
    assert {(0, False), (0, True), (2, False)} <= outcomes


def create_user_files_in_cache(rng):
    """Create 15-day-old user files in the cache, named as checkpoints might be."""
    directory = Path("cache/checkpoints", rng.randbytes(16).hex())
    for name in ("weights.pt", f"{rng.randbytes(16).hex()}.npz", f"{rng.randbytes(16).hex()}.flowkit.npz"):
        if rng.random() < 0.6:
            os.utime(write_text(directory / name).parent, (time.time() - 15 * 86400,) * 2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_predictions_with_signals_never_lose_or_mix_files(home_directory, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setenv("FLOWKIT_CACHE", "cache")
    dataset_ids = {"first": "abc", "second": "cd", "third": "ef"}
    for number, (dataset, ids) in enumerate(dataset_ids.items()):
        synthetic.write_custom(
            Path(dataset),
            dict.fromkeys(ids, create_flow(0)),
            [synthetic.create_shifted_frames(1, 0, number)] * len(ids),
        )
    replace = os.replace
    renames_until_signal = 0

    def replace_and_signal(source, target):
        nonlocal renames_until_signal
        replace(source, target)
        renames_until_signal -= 1
        if renames_until_signal == 0:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(os, "replace", replace_and_signal)
    expected = {"out1": {}, "out2": {}}  # by directory and id: the dataset, and the speed that the model returns
    outcomes = set()
    for _ in range(60):
        create_user_files_in_cache(rng)
        cache_files = read_files("cache")
        directory = rng.choice(list(expected))
        dataset = rng.choice(list(dataset_ids))
        ids = rng.sample(dataset_ids[dataset], rng.randint(1, 2))
        speed = rng.choice([1, 2])
        updated = expected[directory] | dict.fromkeys(ids, (dataset, speed))
        is_same_dataset = all(updated[name][0] == source for name, (source, _) in expected[directory].items())
        is_allowed = is_same_dataset and {value for _, value in updated.values()} == {speed}
        files_before = read_files(directory)

        renames_until_signal = rng.randint(1, 14)
        try:
            fk.predict(lambda *frames, speed=speed: create_flow(speed), "custom", dataset, directory, only={"id": ids})
            outcome = "finished"
        except fk.InputError:
            outcome = "rejected"
        except KeyboardInterrupt:
            outcome = "interrupted"
        renames_until_signal = 0
        outcomes.add(outcome)

        assert (outcome != "rejected") == is_allowed
        if outcome == "finished" or read_files(directory) != files_before:
            assert is_allowed
            expected[directory] = updated
        assert {path.stem for path in Path(directory).glob("*.flo")} == expected[directory].keys()
        for name, (_, value) in expected[directory].items():
            assert fk.read_flow(f"{directory}/{name}.flo").flow[0, 0, 0] == value
        if outcome == "finished" and rng.random() < 0.3:
            results = fk.evaluate("custom", dataset, directory, only={"id": ids})
            assert fk.scores(results).epe.sel(region="all").item() == speed
        assert read_files("cache") == cache_files
    assert outcomes == {"finished", "rejected", "interrupted"}
