"""Convert HTML, entities and rich-text JSON to plain text."""

import ast
import html
import json
import re
import warnings
from contextlib import suppress
from html.entities import html5
from typing import Any

import pandas as pd

_BLOCK_TAGS = "p|br|div|li|ul|ol|blockquote|pre|h[1-6]|hr|table|thead|tbody|tr|td|th|html|body"
_INLINE_TAGS = "a|b|i|u|s|em|strong|span|font|code|sub|sup|del|strike|small|mark|cite|img|wbr"
_ATTRIBUTE = r"""\s+[\w:-]+=(?:"[^"<]*"|'[^'<]*'|[^\s<>"']+)"""
# The first attribute needs a value, so that "a<b and c>d" is not a tag.
_TAG = re.compile(
    rf"<(?P<slash>/?)(?:(?P<block>{_BLOCK_TAGS})|{_INLINE_TAGS})"
    rf"(?P<attributes>{_ATTRIBUTE}(?:{_ATTRIBUTE}|\s+[\w-]+)*+)?\s*/?>",
    re.IGNORECASE,
)
_INVISIBLE = re.compile(r"(?is)<!--[^<]*?-->|<(script|style)\b[^<>]*>[^<]*</\1>")
# The semicolon is required: html.unescape alone would corrupt "?a=1&copy=2".
_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7};|#[xX][\da-fA-F]{1,6};|[A-Za-z]\w{1,31};)")

# A JSON or Python literal that starts with a string, an object or a nested list.
_STRUCTURE = r"""(?s)\[+\s*(?:["']|\{\s*["']).*\]|\{\s*["'].*\}"""
_TEXT_KEYS = ("text", "rendered", "content", "children", "elements", "runs", "blocks")


def strip_markup(texts: pd.Series) -> pd.Series:
    """Remove HTML tags and decode entities. Each text is converted independently of the others."""
    selected = texts[texts.str.contains("<[a-zA-Z/]|&[#a-zA-Z]")]
    return _replace_rows(texts, selected.map(_convert_html))


def flatten_structures(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return `texts` with rich text as plain text, and a mask of structures that have no text."""
    selected = texts[texts.str.fullmatch(_STRUCTURE)]
    converted = selected.map(_convert_structure)
    is_textless = converted.eq("")
    texts = _replace_rows(texts, converted[~is_textless])
    return texts, is_textless.reindex(texts.index, fill_value=False)


def _replace_rows(texts: pd.Series, replacements: pd.Series) -> pd.Series:
    if replacements.empty:
        return texts
    return texts.mask(texts.index.isin(replacements.index), replacements)


def _convert_html(text: str) -> str:
    tags = list(_TAG.finditer(text))
    # A lone "</s>" (sarcasm) or "<b>" is text. Markup has a block tag, an attribute or a pair.
    is_paired = len({tag["slash"] for tag in tags}) == 2
    if is_paired or any(tag["block"] or tag["attributes"] for tag in tags):
        text = _TAG.sub(lambda tag: "\n" if tag["block"] else "", _INVISIBLE.sub("", text))
        text = "\n".join(filter(None, map(str.strip, text.split("\n"))))
    return _ENTITY.sub(_decode_entity, text).strip()


def _decode_entity(match: re.Match[str]) -> str:
    name = match[1]
    return html.unescape(f"&{name}") if name[0] == "#" else html5.get(name, f"&{name}")


def _convert_structure(text: str) -> str:
    for parse in (json.loads, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),  # invalid escape sequences
        ):
            return _extract_text(parse(text)).strip().encode(errors="replace").decode()
    return text


def _extract_text(value: Any) -> str:
    if isinstance(value, dict):
        return next(filter(None, (_extract_text(value.get(key)) for key in _TEXT_KEYS)), "")
    if not isinstance(value, list | tuple):
        return value if isinstance(value, str) else ""
    parts = list(filter(None, map(_extract_text, value)))
    # Spans of rich text include their whitespace; tokens and paragraphs do not.
    has_spans = any(isinstance(item, dict) for item in value) and (
        any(isinstance(item, str) for item in value) or any(part != part.strip() for part in parts)
    )
    return ("" if has_spans else " ").join(parts)
