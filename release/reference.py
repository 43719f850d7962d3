"""`make docs`: write docs/rules.md from the rules, and the JSON Schemas from the dataclasses."""

import inspect
import json
import re
import sys
import textwrap
from pathlib import Path

import msgspec

from tfdata_doctor.analysis.saved import SHARES
from tfdata_doctor.comparison.changes import Changes
from tfdata_doctor.report.rule_pages import sections
from tfdata_doctor.result import SCHEMA_VERSION, Result
from tfdata_doctor.rules.registry import all_pages

MARKDOWN_WIDTH = 100
FORMATS = {"report": Result, "comparison": Changes}
_COMMENT = re.compile(r"^    (\w+): .*?  # (.*)$", re.MULTILINE)


def rules_page():
    parts = [
        "# Rules",
        "<!-- Written by `make docs` from tfdata_doctor/rules/. Edit the rule's own file. -->",
        "`tfdata-doctor explain RULE` prints one of these, and `analyze --ignore RULE` switches one off.\n"
        "[How findings are ranked](method.md#findings), and [what they really gain](benchmarks.md).",
        "\n".join(
            [
                "| Rule | Finds |",
                "|---|---|",
                *(f"| [`{r.id}`](#{r.id}) | {r.summary} |" for r in all_pages()),
            ]
        ),
    ]
    for rule in all_pages():
        parts.append(f"## {rule.id}")
        for title, text, is_code in sections(rule):
            wrapped = textwrap.fill(f"**{title}.** {text}", MARKDOWN_WIDTH, break_on_hyphens=False)
            parts.append(f"**{title}:**\n\n```python\n{text}\n```" if is_code else wrapped)
    return "\n\n".join(parts) + "\n"


def schema(name):
    """A field's comment becomes its description."""
    top = FORMATS[name]
    records = msgspec.json.schema(top)["$defs"]
    known = vars(sys.modules[Result.__module__]) | vars(sys.modules[top.__module__])
    for title, record in records.items():
        for key, comment in _COMMENT.findall(inspect.getsource(known[title])):
            record["properties"][key]["description"] = comment
        for key, field in record["properties"].items():
            _bound(field, key)
    whole = records.pop(top.__name__)
    whole["properties"] = {"schema_version": {"const": SCHEMA_VERSION}, **whole["properties"]}
    whole["required"].insert(0, "schema_version")
    whole["title"] = f"tfdata-doctor {name}"
    whole["description"] += " A later release may add keys, so ignore those that you do not know."
    return (
        _laid_out({"$schema": "https://json-schema.org/draft/2020-12/schema", **whole, "$defs": records})
        + "\n"
    )


def _bound(field, key):
    """The limits that opening a saved report checks."""
    if field.get("type") in ("number", "integer"):
        field |= {"minimum": 0} | ({"maximum": 1} if key.endswith(SHARES) else {})
    for inner in [*field.get("anyOf", ()), *field.get("prefixItems", ()), field.get("items")]:
        if inner:
            _bound(inner, key)


def _laid_out(value, indent="", one_line=False):
    """A line for each field."""
    if one_line or not isinstance(value, dict):
        return json.dumps(value)
    is_fields = all(isinstance(item, dict) and "properties" not in item for item in value.values())
    lines = (f'{indent}  "{key}": {_laid_out(item, indent + "  ", is_fields)}' for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


if __name__ == "__main__":
    Path("docs/rules.md").write_text(rules_page(), "utf-8")
    for name in FORMATS:
        Path(f"tfdata_doctor/report/schemas/{name}.schema.json").write_text(schema(name))
