"""Values that JSON, or an Example, has no type for."""

import base64
import json
from typing import Any


def json_text(cell: Any) -> bytes | None:
    """`cell` as JSON, in which a date or a decimal is its text. None stays missing."""
    if cell is None:
        return None
    return json.dumps(cell, ensure_ascii=False, default=_plain).encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    return {"b64": base64.b64encode(value).decode()} if isinstance(value, bytes) else str(value)
