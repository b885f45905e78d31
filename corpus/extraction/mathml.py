"""Converts Presentation MathML to TeX."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, repeat

from corpusmill.corpus.text.character_references import decode_references

_MAX_DEPTH = 100  # deeper elements are flattened into their ancestor
_TOKEN = re.compile(r"""<!--.*?(?:-->|\Z)|<(/?)(?:\w++:)?([\w-]++)([^<>]*+)>|([^<]++)""", re.S)
_VOID_TAGS = {"img", "br", "none", "mprescripts"}


def _parse_pairs(pairs: str) -> dict[str, str]:
    """Maps the first character of each word in `pairs` to the TeX command that the rest of the word names."""
    return {pair[0]: "\\" + pair[1:] for pair in pairs.split()}


_SYMBOLS = _parse_pairs(
    """αalpha βbeta γgamma δdelta ϵepsilon εvarepsilon ζzeta ηeta θtheta ϑvartheta ιiota κkappa λlambda μmu µmu νnu ξxi
    πpi ϖvarpi ρrho ϱvarrho σsigma ςvarsigma τtau υupsilon ϕphi φvarphi χchi ψpsi ωomega ΓGamma ΔDelta ∆Delta ΘTheta
    ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega ±pm ∓mp ×times ÷div ⋅cdot ·cdot ∘circ ∙bullet ⋆star ⊕oplus ⊗otimes
    ⊙odot ≤leq ≥geq ⩽leqslant ⩾geqslant ≠neq ≈approx ≡equiv ∼sim ≃simeq ≅cong ∝propto ≪ll ≫gg ≺prec ≻succ ⊥perp
    ∥parallel ∈in ∉notin ∋ni ⊂subset ⊃supset ⊆subseteq ⊇supseteq ∪cup ∩cap ∖setminus ∅emptyset ∀forall ∃exists ¬neg
    ∧wedge ∨vee ⊢vdash ⊤top →to ←leftarrow ↔leftrightarrow ⇒Rightarrow ⇐Leftarrow ⇔Leftrightarrow ↦mapsto ↑uparrow
    ↓downarrow ⟶longrightarrow ⟹Longrightarrow ⟺Longleftrightarrow ∑sum ∏prod ∐coprod ∫int ∬iint ∭iiint ∮oint ⋃bigcup
    ⋂bigcap ⨁bigoplus ⨂bigotimes ∂partial ∇nabla ∞infty ℏhbar ℓell ℜRe ℑIm ℵaleph ∠angle †dagger …ldots ⋯cdots ⋮vdots
    ⋱ddots ⟨langle ⟩rangle ⌊lfloor ⌋rfloor ⌈lceil ⌉rceil ‖| √surd {{ }} %% ## && $$ __ \\backslash"""
) | {"−": "-", "∗": "*", "∣": "|", "′": "'", "″": "''", "\xa0": " "}
_SYMBOLS |= dict.fromkeys("\u200b\u2061\u2062\u2063\u2064", "")  # invisible operators
_OVER_ACCENTS = _parse_pairs(
    "^hat ˆhat \u0302hat ~tilde ˜tilde \u0303tilde ¯bar ˉbar \u0304bar ‾overline ―overline _overline →vec \u20d7vec "
    "˙dot \u0307dot ¨ddot ˇcheck ˘breve ⏞overbrace"
)
_UNDER_ACCENTS = _parse_pairs("_underline ‾underline ―underline \u0332underline ⏟underbrace")
_FUNCTIONS = re.compile(
    r"(?:arc)?(?:sin|cos|tan)|(?:sin|cos|tan|cot)h|cot|sec|csc|log|ln|lg|exp|lim|liminf|limsup|max|min|sup|inf|det|dim|"
    r"ker|deg|gcd|arg|Pr"
)
_HAS_LIMITS = re.compile(
    r"\\(?:sum|prod|coprod|o?i*int|big[a-z]+|lim[a-z]*|max|min|sup|inf|det|gcd|(?:under|over)brace.*)"
)
_FONTS = {
    "double-struck": "mathbb",
    "fraktur": "mathfrak",
    "script": "mathcal",
    "bold": "mathbf",
    "monospace": "mathtt",
}
_MATRICES = {"()": "pmatrix", "[]": "bmatrix", "||": "vmatrix", "\\{\\}": "Bmatrix", "\\{": "cases"}
_ENCLOSURES = {
    "box": "boxed",
    "radical": "sqrt",
    "top": "overline",
    "updiagonalstrike": "cancel",
    "downdiagonalstrike": "bcancel",
}
_CONTENT_OPERATORS = {"plus": "+", "minus": "-", "times": "\\cdot ", "divide": "/", "power": "^", "eq": "="}
_IGNORED_TAGS = {"annotation", "annotation-xml", "mphantom", "none", "title", "style"}
_ENDS_WITH_COMMAND = re.compile(r"\\[a-zA-Z]+\Z")


@dataclass
class MathNode:
    """An element, or a text node if `name` is empty."""

    name: str
    children: list["MathNode"] = field(default_factory=list)
    source: str = ""  # an element's attributes, or a text node's text

    def get_attribute(self, name: str, default: str = "") -> str:
        """Returns the value of the attribute `name`, or `default`."""
        match = self.name and re.search(rf"""\s{name}=(?:"([^"]*)"|'([^']*)'|([^\s/]*))""", self.source)
        return decode_references(match[match.lastindex or 0]) if match else default

    def get_text(self) -> str:
        """Returns the text of all descendants."""
        return "".join(child.get_text() for child in self.children) if self.name else self.source


def parse_markup(markup: str) -> MathNode:
    """Parses the XML or HTML `markup` leniently. Namespace prefixes and whitespace between elements are removed."""
    stack, excess_depth = [MathNode("root")], 0
    for is_end_tag, name, attributes, text in _TOKEN.findall(markup):
        name = name.lower()
        if text and (text.strip() or stack[-1].name in ("mtext", "ms")):
            stack[-1].children.append(MathNode("", source=decode_references(text)))
        elif is_end_tag and excess_depth:
            excess_depth -= 1
        elif is_end_tag and len(stack) > 1 and name not in _VOID_TAGS:
            stack.pop()
        elif name and not is_end_tag:
            node = MathNode(name, source=attributes)
            stack[-1].children.append(node)
            if not attributes.endswith("/") and name not in _VOID_TAGS:
                excess_depth += len(stack) >= _MAX_DEPTH
                stack += [] if excess_depth else [node]
    return stack[0]


def convert_to_tex(node: MathNode) -> str:
    """Returns the TeX of the MathML element `node`. An unknown element is treated as `<mrow>`."""
    name = node.name
    if name in _IGNORED_TAGS:
        return ""
    if name in ("", "mi", "mn", "mo"):
        return _convert_token(node)
    if name in ("mtext", "ms"):
        text = re.sub(r"\s+", " ", re.sub(r"[{}%#&$_]", r"\\\g<0>", node.get_text()))
        return f"\\text{{{text}}}" if text.strip() else " "
    if name == "mspace":
        return " "
    parts = [convert_to_tex(child) for child in node.children]
    first, second, third = (part.strip() for part in [*parts, "", "", ""][:3])
    match name:
        case "mfrac" if re.fullmatch(r"0+(?:\.0*)?[a-z]*", node.get_attribute("linethickness")):
            return f"{{{first} \\atop {second}}}"
        case "mfrac":
            return f"\\frac{{{first}}}{{{second}}}"
        case "msqrt":
            return f"\\sqrt{{{_concatenate(parts)}}}"
        case "mroot":
            return f"\\sqrt[{second}]{{{first}}}"
        case "msub" | "msup" | "msubsup":
            scripts = ("", second) if name == "msup" else (second, third)
            return _attach_scripts(first, *scripts)
        case "munder" | "mover" if len(parts) == 2:
            accents = _OVER_ACCENTS if name == "mover" else _UNDER_ACCENTS
            if accent := accents.get(node.children[1].get_text().strip()):
                return f"{accent}{{{first}}}"
            return _attach_limits(first, *(("", second) if name == "mover" else (second, "")))
        case "munderover":
            return _attach_limits(first, second, third)
        case "mmultiscripts" if parts:
            split = next(
                (index for index, child in enumerate(node.children) if child.name == "mprescripts"), len(parts)
            )
            before, after = parts[split + 1 :], parts[1:split]
            prefix = _attach_scripts("", _concatenate(before[::2]), _concatenate(before[1::2])) if before else ""
            return prefix + _attach_scripts(first, _concatenate(after[::2]), _concatenate(after[1::2]))
        case "mfenced":
            opening, closing = (_convert_text(node.get_attribute(*pair)) for pair in (("open", "("), ("close", ")")))
            separators = list(map(_convert_character, "".join(node.get_attribute("separators", ",").split()))) or [""]
            prefixes = chain([""], separators, repeat(separators[-1]))
            return _convert_row([opening, _concatenate(chain(*zip(prefixes, parts, strict=False))), closing])
        case "mtable":
            rows = " \\\\ ".join(parts)
            if len(parts) == 1 and " & " not in rows:
                return rows
            environment = "aligned" if node.get_attribute("columnalign").startswith("right left") else "matrix"
            return f"\\begin{{{environment}}} {rows} \\end{{{environment}}}"
        case "mtr" | "mlabeledtr":
            return " & ".join(parts[name == "mlabeledtr" :])
        case "menclose" if command := _ENCLOSURES.get(node.get_attribute("notation")):
            return f"\\{command}{{{_concatenate(parts)}}}"
        case "apply" if len(parts) > 1:
            return _convert_application(node.children, parts)
        case "semantics" | "maction":
            return first
    return _convert_row(parts)


def _convert_application(children: list[MathNode], parts: list[str]) -> str:
    """Converts the `children` of a Content MathML `<apply>`: an operator and its operands, whose TeX is in `parts`."""
    name = children[0].name
    if name not in _CONTENT_OPERATORS:
        return f"{parts[0] or f'\\mathrm{{{name}}}'}({','.join(parts[1:])})"
    operands = [
        f"({part})" if child.name == "apply" and name != "eq" else part
        for child, part in zip(children[1:], parts[1:], strict=True)
    ]
    if name == "power":
        return _attach_scripts(operands[0], "", parts[-1])
    return "-" * (name == "minus" and len(operands) == 1) + _CONTENT_OPERATORS[name].join(operands)


def _convert_row(parts: list[str]) -> str:
    """Concatenates `parts`. A matrix between brackets becomes the environment that has those brackets."""
    parts = list(filter(None, parts))
    environment = 2 <= len(parts) <= 3 and _MATRICES.get("".join(parts[::2]))
    if environment and (match := re.fullmatch(r"\\begin\{matrix\}(.*)\\end\{matrix\}", parts[1], re.S)):
        return f"\\begin{{{environment}}}{match[1]}\\end{{{environment}}}"
    return _concatenate(parts)


def _concatenate(parts: Iterable[str]) -> str:
    """Joins `parts`, with a space wherever a letter would extend the name of a command."""
    output = [""]
    for part in filter(None, parts):
        needs_space = part[0].isalpha() and _ENDS_WITH_COMMAND.search(output[-1][-24:])
        output.append(" " + part if needs_space else part)
    return "".join(output)


def _attach_scripts(base: str, subscript: str, superscript: str) -> str:
    if not base or (len(base) > 1 and re.search(r"[_^]\{[^{}]*\}\Z", base[-80:])):
        base = f"{{{base}}}"
    if subscript:
        base += f"_{{{subscript}}}"
    return base + (f"^{{{superscript}}}" if superscript.strip("'") else superscript)


def _attach_limits(base: str, below: str, above: str) -> str:
    if _HAS_LIMITS.fullmatch(base):
        return _attach_scripts(base, below, above)
    base = f"\\underset{{{below}}}{{{base}}}" if below else base
    return f"\\overset{{{above}}}{{{base}}}" if above else base


def _convert_token(node: MathNode) -> str:
    """Converts an identifier, a number, an operator or a text node."""
    text = node.get_text().strip().replace("\u2061", "")
    if not node.name:  # text directly in a container is TeX that was never typeset
        return text
    if _FUNCTIONS.fullmatch(text):
        return "\\" + text
    tex = _convert_text(text)
    if "mathvariant" in node.source and (font := _FONTS.get(node.get_attribute("mathvariant").partition("-italic")[0])):
        return f"\\{font}{{{tex}}}"
    return f"\\mathrm{{{tex}}}" if len(text) > 1 and text.isascii() and text.isalpha() else tex


def _convert_text(text: str) -> str:
    return _concatenate(list(map(_convert_character, text)))


@lru_cache(maxsize=4096)
def _convert_character(character: str) -> str:
    """Converts a symbol, or a styled letter such as ℝ or 𝐱."""
    if character in _SYMBOLS or not unicodedata.decomposition(character).startswith("<font>"):
        return _SYMBOLS.get(character, character)
    letter, name = unicodedata.normalize("NFKC", character), unicodedata.name(character).lower()
    if "epsilon symbol" in name or "phi symbol" in name:  # NFKC merges these with their variants
        letter = "ϵ" if "epsilon" in name else "ϕ"
    tex = _SYMBOLS.get(letter, letter)
    return next((f"\\{font}{{{tex}}}" for style, font in _FONTS.items() if style in name), tex)
