"""Cells that hold the `repr` of one Python value, such as np.float64(0.5). Nothing is evaluated."""

import re

_MAX_LENGTH = 1000
_MAX_DEPTH = 8
_KEYWORD_ARGUMENT = r",\s*(?:dtype|device|grad_fn|requires_grad|weak_type)=[\w.:'<>|]+"
_CONSTRUCTOR = r"(?:np|numpy)\.\w+|[aA]rray|tensor|Decimal|Timestamp"
_CALL = re.compile(rf"(?:{_CONSTRUCTOR})\((.*?)(?:{_KEYWORD_ARGUMENT})*\)", re.DOTALL)
_SEQUENCE = re.compile(r"\[(.*)\]|\((.*),\s*\)|\(()\)", re.DOTALL)
_STRING = re.compile(r"""(?P<prefix>b?)(?P<quote>['"])(?P<body>(?:(?!(?P=quote))[^\\]|\\.)*)(?P=quote)""")
_ESCAPE = re.compile(rb"\\(?:x([0-9a-f]{2})|([\\'\"]))")
_SCALAR = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf|nan)|True|False|None|")
_CONSTANTS = {
    "np.True_": "True",
    "np.False_": "False",
    "np.nan": "nan",
    "np.inf": "inf",
    "-np.inf": "-inf",
}
_VECTOR_SYNTAX = re.compile(rf"{_KEYWORD_ARGUMENT}|(?:{_CONSTRUCTOR})(?=\()|\bnp\.|(?<=[a-z])_\b|[][(),;]")
_QUOTED_DECIMAL = re.compile(r"Decimal\('([^']*)'\)")


def unwrap_literal(text: str) -> str:
    """Return the text of the one value that `text` spells in Python, or `text` if it is anything else.

    An empty list gives "". A list of several values, and brackets around a bare word, are unchanged.
    """
    if not text.endswith((")", "]", "'", '"')):
        return _CONSTANTS.get(text, text)
    if len(text) > _MAX_LENGTH:
        return text
    content = text
    for depth in range(_MAX_DEPTH):
        string_match = _STRING.fullmatch(content)
        # Quotes are Python syntax only inside a wrapper or after the prefix b.
        if string_match and (depth > 0 or string_match["prefix"]):
            unescaped_bytes = _ESCAPE.sub(_decode_escape, string_match["body"].encode())
            return unescaped_bytes.decode(errors="backslashreplace").strip()
        if content in _CONSTANTS or _SCALAR.fullmatch(content):
            return _CONSTANTS.get(content, content)
        if not (wrapper_match := _CALL.fullmatch(content) or _SEQUENCE.fullmatch(content)):
            break
        content = "".join(wrapper_match.groups("")).strip()
    return text


def split_vector_literal(text: str) -> list[str]:
    """Return the items of a printed list, array or tensor, without brackets, commas and constructors."""
    return _VECTOR_SYNTAX.sub(" ", _QUOTED_DECIMAL.sub(r"\1", text)).split()


def _decode_escape(escape: re.Match[bytes]) -> bytes:
    return bytes.fromhex(escape[1].decode()) if escape[1] else escape[2]
