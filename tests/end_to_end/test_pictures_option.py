from pathlib import Path

import pytest
from support import synthetic
from support.in_process_kernel import run_kernels_in_process

STUDY = "{{options: {{pictures: {}}}, benchmarks: {{custom: data}}, methods: {{a: {{predictions: {{custom: a}}}}}}}}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "page", "has_pictures"),
    [
        ("report custom --data data --pred a --no-pictures", "report.html", False),
        ("run without.yml", "custom/report.html", False),
        ("run with.yml", "custom/report.html", True),
    ],
)
@run_kernels_in_process(draw_figures=False)
def test_pictures_option_omits_images(tmp_path, monkeypatch, cli, command, page, has_pictures):
    monkeypatch.chdir(tmp_path)
    synthetic.write_custom(Path("data"), {"p": synthetic.create_flow(1)}, [synthetic.create_shifted_frames(1, 0)])
    synthetic.write_predictions(Path("a"), {"p": synthetic.create_flow(1, 0.1)})
    Path("with.yml").write_text(STUDY.format("true"))
    Path("without.yml").write_text(STUDY.format("false"))
    assert cli(*command.split(), "--out", "out").status == 0
    assert ('alt="prediction"' in Path("out", page).read_text("utf-8")) == has_pictures
