"""The one rule for text in a CSV file: no spreadsheet may take it for a formula."""

_SEPARATORS = ("\t", "\r", "\n")
_OPERATORS = ("=", "+", "-", "@")


def inert(text: str) -> str:
    """`text`, after an apostrophe if it starts as a formula may. Numbers must not come here."""
    is_formula = text.startswith(_SEPARATORS) or text.lstrip().startswith(_OPERATORS)
    return f"'{text}" if is_formula else text
