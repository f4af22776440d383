"""The ways in which CSV spells values. A column is read in one that fits all of its cells."""

from typing import Any, NamedTuple

import pyarrow.compute as pc

_MINUS, _NO_BREAK = "\N{MINUS SIGN}", "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


class Spelling(NamedTuple):
    """`pattern` matches a whole cell. Numbers have a decimal `mark`, and another for thousands."""

    pattern: str
    mark: str = ""

    def matches(self, cells: Any) -> Any:
        return pc.match_substring_regex(cells, rf"^[ \t]*(?:{self.pattern})[ \t]*$")

    def fits(self, cells: Any) -> bool:
        """The first cell often tells that it does not."""
        return not (self.matches(cells[:1]).false_count or self.matches(cells).false_count)


def _numbers(mark: str, thousands: str) -> Spelling:
    """A leading zero or plus makes an id, and so do more digits than int64 has."""
    whole = rf"(?:0|[1-9]\d{{0,18}}|[1-9]\d{{0,2}}(?:[{thousands}{_NO_BREAK}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d{{1,3}})?"
    return Spelling(rf"[-{_MINUS}]?(?:{digits}|(?i:nan|inf|infinity))", mark)


INTEGERS = Spelling(r"0|-?[1-9]\d{0,18}")
POINTS, COMMAS = _numbers(".", ","), _numbers(",", r"\.")
BOOLEANS = Spelling("(?i:true|false)")
JSON = Spelling(r'\[(?s:.*)\]|\{"(?:b64|int64|float32|string)": ?["\[].*\}')
TEXT = Spelling("(?s:.*)")

#: What spreadsheets, R and databases write for no value. Among text, these are text.
NO_VALUE = Spelling(
    r"|NA|N/A|n/a|#N/A|NULL|null|None|<NA>|#(?:DIV/0|VALUE|REF|NUM|NULL)!|#NAME\?|\\N"
)
#: What people take for a number: with a currency, a unit of one sign, or spaces among its digits.
NUMERIC = Spelling(r"[-+−(]?\p{Sc}?[\s\p{Zs}]?-?\d[\d.,'’\p{Zs}]*(?:[eE][-+]?\d+)?[%\p{Sc})-]?")  # noqa: RUF001
UNMARKED = Spelling("[^.,]*")
TOTAL = Spelling("(?i:(?:grand )?totals?:?)")
ID = Spelling(r"[0+]\d+")


def _start_as_numbers(cells: Any) -> bool:
    """Whether all start with a byte from "-" to "9", as no placeholder does. No regex is run."""
    least, greatest = (each.as_py() for each in pc.min_max(cells).values())
    return least is None or (least >= "-" and greatest < ":")


def without_placeholders(cells: Any) -> Any:
    if _start_as_numbers(cells):
        return cells
    is_placeholder = NO_VALUE.matches(cells)
    return pc.if_else(is_placeholder, None, cells) if is_placeholder.true_count else cells


def unpadded(cells: Any) -> Any:
    """For a column that is known to hold numbers, in which "007" and "+7" are no ids."""
    return pc.replace_substring_regex(cells, r"^\s*(?:\+|(-))?0*(\d)", r"\1\2")


def plain(cells: Any, spelling: Spelling) -> Any:
    """Numbers as pyarrow casts them."""
    cells = pc.ascii_trim_whitespace(cells)
    if spelling.mark:
        if pc.string_is_ascii(cells).false_count:
            cells = pc.replace_substring(cells, _MINUS, "-")
            cells = pc.replace_substring_regex(cells, f"[{_NO_BREAK}]", "")
        cells = pc.replace_substring(cells, "," if spelling is POINTS else ".", "")
    return pc.replace_substring(cells, ",", ".") if spelling is COMMAS else cells
