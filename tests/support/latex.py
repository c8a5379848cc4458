"""Compile LaTeX with pdflatex."""

import re
import shutil
import subprocess

import pytest

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
CVPR_PREAMBLE = r"""\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\extrafloats{500}
\setlength{\textwidth}{496.8pt}\setlength{\columnsep}{22.5pt}\setlength{\textheight}{641pt}"""


def compile_latex(directory, body=None, preamble=CVPR_PREAMBLE):
    """Compile paper.tex in `directory`, and return the overflow warnings. If `body` is given, write that file first."""
    if body is not None:
        (directory / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, stdin=subprocess.DEVNULL)
    log = process.stdout.decode(errors="replace")
    assert process.returncode == 0, log[-1000:]
    return re.findall(r"Overfull.*|Float too large.*", log)
