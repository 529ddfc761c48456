"""One value as the HTML of a table cell. All text passes through `text`."""

import html
import json
import re

import pyarrow as pa
import pyarrow.types as is_

from feedline.batch.arrays import to_numpy
from feedline.batch.types import is_number, numeric
from feedline.report.summary import as_text
from feedline.report.thumbnails import as_picture, thumbnail

_CHARACTERS, _ITEMS, _BYTES = 300, 8, 24
# Control characters would vanish, and direction marks would reorder the text around them.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def text(value: object) -> str:
    # Notebooks hand the output to MathJax, which would typeset anything between two dollar signs.
    shown = html.escape(_HIDDEN.sub(lambda found: ascii(found[0])[1:-1], str(value)))
    return shown.replace("$", "<span>$</span>")


def note(value: object) -> str:
    return f'<span class="note">{text(value)}</span>'


def cell(value: pa.Array) -> str:
    """`value` is one row of a plain column."""
    kind = value.type
    if value.null_count:
        return '<td><span class="note null">null</span></td>'
    if is_.is_struct(kind) and kind.get_field_index("bytes") >= 0 and not value.field("bytes").null_count:
        return cell(value.field("bytes"))  # As Hugging Face holds an image.
    if is_.is_large_binary(kind) or is_.is_fixed_size_binary(kind):
        content = value[0].as_py()
        return _picture(thumbnail(content)) or _box(_brief(value), f"{len(content):,} bytes")
    if is_.is_large_string(kind):
        whole = value[0].as_py()
        if len(whole) > _CHARACTERS:
            return _box(whole[:_CHARACTERS] + "…", f"{len(whole):,} characters", "text")
        return _box(whole.replace("\r\n", "\n"), "" if whole else "empty", "text")
    form = numeric(kind)
    if form and not is_number(kind):
        shape = [len(value[0])] * form.ragged + list(form.shape)
        picture = None if form.ragged else as_picture(to_numpy(value)[0][0])
        drawn = None if picture is None else _picture(thumbnail(picture))
        return drawn or _box(_clipped(_brief(value)), f"shape {shape}")
    if is_.is_nested(kind):
        return _box(_clipped(_brief(value)), "")
    return f'<td class="number">{text(_brief(value))}</td>'


def _box(content: str, remark: str, style: str = "code") -> str:
    return f'<td><div class="{style}">{text(content)}</div>{note(remark) if remark else ""}</td>'


def _picture(drawn: tuple[str, str] | None) -> str | None:
    return drawn and f'<td><img src="{drawn[0]}" alt="{drawn[1]}">{note(drawn[1])}</td>'


def _clipped(content: str, most: int = 120) -> str:
    return content if len(content) <= most else content[:most] + "…"


def _brief(value: pa.Array, room: int = 120) -> str:
    """The start of a value. It converts little more than `room` characters, however large the value is."""
    kind = value.type
    if value.null_count:
        return "null"
    if is_.is_struct(kind):
        fields = (
            f"{field.name}: {_brief(value.field(i), room // 2)}"
            for i, field in enumerate(list(kind)[:_ITEMS])
        )
        return "{" + ", ".join(fields) + (", …}" if kind.num_fields > _ITEMS else "}")
    if is_.is_nested(kind):
        items, shown = value.flatten(), list[str]()
        while len(shown) < min(len(items), _ITEMS) and room > 0:
            shown.append(_brief(items.slice(len(shown), 1), room))
            room -= len(shown[-1]) + 2
        return "[" + ", ".join(shown + ["…"] * (len(shown) < len(items))) + "]"
    if is_.is_temporal(kind):
        return as_text(value)
    if is_.is_floating(kind):
        return str(to_numpy(value)[0][0])
    plain = value[0].as_py()
    if isinstance(plain, bytes):
        return repr(plain[:_BYTES]) + "…" * (len(plain) > _BYTES)
    if isinstance(plain, str):
        return json.dumps(_clipped(plain), ensure_ascii=False)
    return str(plain).lower() if isinstance(plain, bool) else str(plain)
