"""Render HTML from the Jinja templates in ``templates/``, which escape all user-supplied text."""

import base64
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import jinja2
from latex2mathml.converter import convert
from markupsafe import Markup, escape

from flowkit.errors import KEYWORD, format_count, format_list

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "mathml": convert,
    "format_count": format_count,
    "format_list": format_list,
    "options": lambda text: Markup(KEYWORD.sub(r'<code class="option">\1=\2</code>', escape(text))),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
}
DARK_CHART_STYLE = _TEMPLATES.get_template("dark_chart.svg").render().encode()
_CODE_OR_MATH = re.compile(r"(```.*?```|`[^`]*`)|(?<!\\)(\$\$?)(?=\S|\n)(.+?)(?<![\\ ])\2(?!\d)", re.DOTALL)


def render_macro(macro: str, *arguments: object) -> str:
    """Render ``macro`` of blocks.html with ``arguments``, inside an element that Jupyter does not scan for formulas."""
    body = getattr(_TEMPLATES.get_template("blocks.html").module, macro)(*arguments)
    return f'<div class="fk tex2jax_ignore mathjax_ignore">{body}</div>'


def encode_data_uri(image_format: str, content: bytes) -> str:
    """Return a data URI that embeds ``content``, an image whose MIME subtype is ``image_format``."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def render_page(
    title: str, body: str, file_names: Sequence[str], overview_url: str, spell_options: Callable[[str], str]
) -> str:
    """Return a document with a notebook's HTML ``body``, and a table of contents before its first section.

    The table of contents links to ``file_names``, and to ``overview_url`` unless that is empty. ``spell_options``
    converts the keywords in the verdicts.
    """
    from bs4 import BeautifulSoup

    soup = BeautifulSoup(body, "html.parser")
    for code in soup.select("code.option"):
        option, _, scope = spell_options(f"`{code.text}`").removeprefix("`").partition("`")
        code.string = option
        code.insert_after(scope)
    anchors = {
        "section": soup.select("h2"),
        "table": soup.select("[data-table]"),
        "figure": soup.select("[data-figure]"),
    }
    for kind, elements in anchors.items():
        for number, element in enumerate(elements, start=1):
            element["id"] = f"{kind}-{number}"
    if soup.h2:
        contents = render_macro("contents", anchors, file_names, overview_url)
        soup.h2.insert_before(BeautifulSoup(contents, "html.parser"))
    return _TEMPLATES.get_template("page.html").render(title=title, body=soup.decode())


def convert_to_mathml(markdown: str) -> str:
    """Replace the formulas in ``markdown`` with MathML, which browsers render without a script."""

    def convert_match(match: re.Match[str]) -> str:
        code, delimiter, formula = match.groups()
        return code or convert(formula, display="block" if delimiter == "$$" else "inline")

    return _CODE_OR_MATH.sub(convert_match, markdown)
