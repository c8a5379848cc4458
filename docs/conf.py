"""Sphinx configuration. The source directory is the repository's root, so relative links work in both."""

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

project = html_title = "flowkit"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_external_toc"]

# A link to a file that is not a page, such as a report template, becomes a download.
include_patterns = [
    "*.md",
    "docs/*.md",
    "notebooks/explore.ipynb",
    "notebooks/how-to/*.ipynb",
    "notebooks/lessons/*.ipynb",
    "notebooks/reports/piv-statistics.ipynb",
    "reports/examples/README.md",
]
exclude_patterns = [".*", "build"]  # not searched for pages
external_toc_path = "docs/toc.yml"

myst_enable_extensions = ["dollarmath", "html_image"]
myst_heading_anchors = 4
nb_execution_mode = "off"

default_role = "py:obj"
autodoc_typehints = "none"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["notebooks.css"]
html_math_renderer = "mathml"
html_show_copyright = False
html_copy_source = False


def render_math(translator: HTML5Translator, node: nodes.Element) -> None:
    """Write the LaTeX formula in ``node`` as MathML, which needs no script and no network."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    translator.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    """Register the renderer that ``html_math_renderer`` names."""
    app.add_html_math_renderer("mathml", (render_math, None), (render_math, None))
