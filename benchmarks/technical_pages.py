"""Pages with known formulas, code and table rows: published ones, and ones rendered here with real libraries."""

import ast
import html
import json
import os
import random
import re
import subprocess
import sys
import sysconfig
import textwrap
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))
from labelled_pages import read_held_out_rows

_ITEMS_PER_PAGE = 3
_FORMULA_TEMPLATES = [
    r"\frac{A^{N}+B}{\sqrt{C}}",
    r"\sum_{i=1}^{N}A_{i}B^{i}",
    r"\int_{0}^{N}A(B)dB",
    r"\alpha A\leq\beta B+N",
    r"A_{n}^{N}\in\mathbb{R}",
    r"\lim_{A\to\infty}\frac{N}{A}=0",
    r"\hat{A}=\sqrt[3]{B-N}",
    r"\begin{pmatrix} A & N \\ B & C \end{pmatrix}",
    r"\sin A<\log_{N}B",
]
_PYGMENTS_OPTIONS: dict[str, dict] = {
    "pygments": {},
    "pygments table": {"linenos": "table"},
    "pygments inline": {"linenos": "inline"},
    "pygments inline styles": {"linenos": "inline", "noclasses": True},
}
_TEX_MARKUP = {
    "mathjax 2": lambda tex, is_display: f'<script type="math/tex{"; mode=display" * is_display}">{tex}</script>',
    "delimiters": lambda tex, is_display: html.escape(rf"\[{tex}\]" if is_display else rf"\({tex}\)"),
    "image": lambda tex, is_display: f'<img src="/latex.php?latex={quote(tex)}&amp;bg=fff">',
}


@dataclass(frozen=True)
class TechnicalPage:
    """A page and the items that its main text contains. `renderers` names the markup of its formulas and code."""

    html: bytes
    formulas: list[str]
    code: list[str]
    table_rows: list[list[str]]
    renderers: tuple[str, str] = ("", "")


def load_published_pages(data_directory: Path, split: str) -> list[TechnicalPage]:
    """Returns the labelled pages of technical.parquet in `split`."""
    rows = read_held_out_rows(data_directory, "technical", split)
    return [TechnicalPage(row["html"], row["formulas"], row["code"], row["table_rows"]) for row in rows]


def render_pages(data_directory: Path, split: str, page_count: int, node_modules: Path) -> list[TechnicalPage]:
    """Inserts rendered formulas, code and a table after a paragraph of each of `page_count` real articles."""
    rng, count = random.Random(split), page_count * _ITEMS_PER_PAGE
    code = _sample_functions(rng, count)
    tex = [(_sample_formula(rng), index % _ITEMS_PER_PAGE == 0) for index in range(count)]
    result = subprocess.run(
        ["node", str(Path(__file__).with_name("render_markup.cjs"))],
        input=json.dumps({"code": code, "tex": tex}).encode(),
        env=os.environ | {"NODE_PATH": str(node_modules)},
        stdout=subprocess.PIPE,
        check=True,
    )
    rendered = json.loads(result.stdout)
    for name, options in _PYGMENTS_OPTIONS.items():
        rendered["code"][name] = [highlight(text, PythonLexer(), HtmlFormatter(**options)) for text in code]
    for name, render in _TEX_MARKUP.items():
        rendered["tex"][name] = [render(*formula) for formula in tex]

    articles = (
        (row["html"], offset)
        for row in read_held_out_rows(data_directory, "dragnet", split)
        if (offset := _find_paragraph_end(row))
    )
    pages = []
    for index, (article, offset) in zip(range(page_count), articles, strict=False):
        typesetter, highlighter = (list(rendered[key])[index % len(rendered[key])] for key in ("tex", "code"))
        items = slice(index * _ITEMS_PER_PAGE, (index + 1) * _ITEMS_PER_PAGE)
        rows, table = _sample_table(rng)
        display, *inline = rendered["tex"][typesetter][items]
        parts = [f"<p>The result follows from</p><p>{display}</p><p>where {inline[0]} holds and {inline[1]} too.</p>"]
        parts += [f"<p>Step {step}:</p>{listing}" for step, listing in enumerate(rendered["code"][highlighter][items])]
        markup = "\n".join([*parts, table]).encode("ascii", "xmlcharrefreplace")
        formulas = [source for source, _ in tex[items]]
        page = article[:offset] + markup + article[offset:]
        pages.append(TechnicalPage(page, formulas, code[items], rows, (typesetter, highlighter)))
    return pages


def _find_paragraph_end(row: dict) -> int:
    """Returns the offset after the second paragraph of the page that is in its gold text, or 0."""
    matches = re.finditer(rb"<p>([ -;=-~]{80})[^<]*</p>", row["html"])
    offsets = [match.end() for match in matches if match[1].decode() in row["gold"]]
    return offsets[1] if len(offsets) > 1 else 0


def _sample_functions(rng: random.Random, count: int) -> list[str]:
    """Returns the source of `count` short functions of the standard library."""
    functions = []
    for path in rng.sample(sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")), 25):
        source = path.read_text()
        lines = source.split("\n")
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef) and 2 <= (node.end_lineno or 0) - node.lineno < 25:
                functions.append(textwrap.dedent("\n".join(lines[node.lineno - 1 : node.end_lineno])))
    return rng.sample(functions, count)


def _sample_formula(rng: random.Random) -> str:
    values = dict(zip("ABC", rng.sample("abcfghkpqrstuvwxyz", 3), strict=True)) | {"N": str(rng.randint(2, 99))}
    return re.sub("[ABCN]", lambda match: values[match[0]], rng.choice(_FORMULA_TEMPLATES))


def _sample_table(rng: random.Random) -> tuple[list[list[str]], str]:
    """Returns the rows of a table with some empty cells, and its HTML."""
    header = rng.sample(["Year", "Count", "Mean", "Error", "Size (kB)", "Rank"], rng.randint(2, 5))
    names = rng.sample(["Oslo", "Lima", "Cape Town", "Pune", "Kobe", "Perth", "Turin", "Quito"], rng.randint(2, 8))
    rows = [[name, *(str(rng.randint(1, 5000)) * (rng.random() > 0.15) for _ in header)] for name in names]
    rows.insert(0, ["Site", *header])
    header_tag, template = rng.choice(["th", "td"]), rng.choice(["{}", "<p>{}</p>"])
    markup = "<table>"
    for row, tag in zip(rows, [header_tag] + ["td"] * len(names), strict=True):
        markup += "<tr>" + "".join(f"<{tag}>{template.format(cell)}</{tag}>\n" for cell in row) + "</tr>"
    return rows, markup + "</table>"
