"""The JSON report, as text."""

import json
import re
from typing import Any

# No string holds a raw line break, so this finds only arrays.
_NUMBERS = re.compile(r"\[\n([-+.,\deE\s]+)\]")


def dumps(report: dict[str, Any]) -> str:
    """Indented, but with each array of numbers on one line."""
    return _NUMBERS.sub(lambda match: f"[{' '.join(match[1].split())}]", json.dumps(report, indent=2)) + "\n"
