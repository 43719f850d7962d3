"""Write to a terminal safely."""

import re
import sys

# Control characters, lone surrogates, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Show control characters as escapes, so that text from a trace cannot steer what displays it."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text.replace("\t", "    "))


def tell(kind: str, message: str) -> None:
    """Print an error, warning or note on standard error."""
    print(f"tfdata-doctor: {kind}: {printable(message)}", file=sys.stderr)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def code_line(text: str) -> str:
    """Tabs are kept, so that a diff that is copied still applies."""
    return "\t".join(map(one_line, shortened(text, 1000).split("\t")))
