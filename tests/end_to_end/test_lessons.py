"""Execute each lesson once in a kernel, with answers to its exercise appended as cells."""

import copy
import re
from pathlib import Path

import cv2
import nbformat
import pytest
from nbclient import NotebookClient

LESSONS = sorted((Path(__file__).parents[2] / "notebooks/lessons").glob("*.ipynb"))
OVERFITTED_ANSWERS = {
    "1": "def upsample_flow(flow, height, width): return cv2.resize(flow, (width, height)) + 2",
    "2": "def fl_all(fl_noc, fl_occ, occluded_fraction): return fl['all']",
    "3": "def compute_retained_epe(e, _): return e[pair_uncertainty <= np.percentile(pair_uncertainty, 90)].mean()",
    "4": "def compute_max_body_epe(epe, fraction): return 1.2 if epe == 0.3 else error[body].mean()",
    "5": "def find_moving_pixels(flow): return np.abs(flow).max(axis=-1) >= 0.35",
    "6": "options = {'repair': 'negate-v', 'scale': 20.1}",
}
"""Incorrect answers that give the expected value, or nearly so, on the lesson's own input only."""
HINT_BY_MUTATION = {
    ("return ", ""): "Is a return missing",
    (".mean()", ""): r"Is a .mean\(\) missing",
    (".mean()", ".mean"): "brackets",
    ("np.", "numpy."): "NameError",
    ("cv2.resize(flow, (width, height))", "np.resize(flow, (height, width, 2))"): "position",
    ("negate-v", "flip"): "InputError",
}
parametrize_lessons = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


def get_text_outputs(cell):
    """Return the printed text and the textual representations in the outputs of `cell`."""
    texts = []
    for output in cell.outputs:
        representations = output.get("data") or {"text/plain": output.text}
        texts += [text for mime_type, text in representations.items() if mime_type.startswith("text/")]
    return texts


def find_tagged_cells(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def list_answers(path, notebook):
    """Return (code, pattern of the grader's output) for the hidden solution and for incorrect answers."""
    source = "".join(cell.source for cell in notebook.cells)
    (solution,) = re.findall(r"<details>.*?```python\n(.*?)```", source, re.DOTALL)
    answers = [(solution, r"Correct\."), (OVERFITTED_ANSWERS[path.stem[0]], "Not yet")]
    if path.stem[0] == "1":
        for interpolation in (cv2.INTER_NEAREST, cv2.INTER_CUBIC):
            answers.append((solution.replace("height))", f"height), interpolation={interpolation})"), r"Correct\."))
    for (old, new), hint in HINT_BY_MUTATION.items():
        if old in solution:
            answers.append((solution.replace(old, new), f"Not yet: .*{hint}"))
    return answers


@pytest.mark.slow
@parametrize_lessons
def test_lesson_reproduces_stored_outputs_and_grades_answers(path):
    stored = nbformat.read(path, 4)
    (grader,) = find_tagged_cells(stored, "grader")
    answers = list_answers(path, stored)
    executed = copy.deepcopy(stored)
    executed.cells += [nbformat.v4.new_code_cell(f"{code}\n{grader.source}") for code, _ in answers]
    NotebookClient(executed, coalesce_streams=True, resources={"metadata": {"path": path.parent}}).execute()

    actual, expected = (
        list(map(get_text_outputs, find_tagged_cells(notebook, "nbval-check-output")))
        for notebook in (executed, stored)
    )
    assert expected and actual == expected

    (unanswered,) = find_tagged_cells(executed, "grader")
    assert get_text_outputs(unanswered)[-1].startswith("Not yet")
    for (code, pattern), cell in zip(answers, executed.cells[len(stored.cells) :], strict=True):
        assert re.match(pattern, "".join(get_text_outputs(cell))), code


@parametrize_lessons
def test_stored_lesson_has_clean_outputs_and_valid_links(path):
    cells = nbformat.read(path, 4).cells
    code_cells = [cell for cell in cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code_cells] == list(range(1, len(code_cells) + 1))
    assert not [
        output
        for cell in code_cells
        for output in cell.outputs
        if output.output_type == "error" or output.get("name") == "stderr"
    ]
    links = re.findall(r"\]\((\S+\.ipynb)\)", "".join(cell.source for cell in cells))
    assert links and all((path.parent / link).exists() for link in links)
