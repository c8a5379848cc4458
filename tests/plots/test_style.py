"""The fonts of figures."""

import shutil
import subprocess
import warnings

import pytest
from matplotlib import font_manager
from support.report_inputs import evaluate_scene_errors

import flowkit as fk

pytestmark = pytest.mark.slow


def test_chinese_label_uses_fallback_font(tmp_path):
    if not shutil.which("fc-list") or not subprocess.run(["fc-list", ":lang=zh"], capture_output=True).stdout:
        pytest.skip("needs a Chinese font")
    figure = fk.plots.intervals(evaluate_scene_errors(tmp_path, {"光流": 1, "b": 2}))
    with warnings.catch_warnings(action="error", category=UserWarning):
        figure.savefig(tmp_path / "chart.pdf")
    label = figure.axes[0].get_yticklabels()[0]
    assert label.get_text() == "光流"
    assert font_manager.get_font(font_manager.findfont(label.get_fontfamily()[-1])).get_char_index(ord("流"))
