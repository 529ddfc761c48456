"""Thrift's compact encoding, as far as is needed to move the row groups that PyArrow wrote."""

from typing import Any

Struct = dict[int, tuple[int, Any]]
"""By field number, the type and the value. A list is the type of its items, and the items."""

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12
_WIDTHS = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}


def decode(content: bytes) -> Struct:
    at = 0

    def take(count: int) -> bytes:
        nonlocal at
        at += count
        return content[at - count : at]

    def unsigned() -> int:
        nonlocal at
        number = shift = 0
        while (byte := content[at]) > 127:
            number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
        at += 1
        return number | byte << shift

    def value(kind: int) -> Any:
        if kind in (I16, I32, I64):
            number = unsigned()
            return number >> 1 ^ -(number & 1)
        if kind == LIST:
            count, items = divmod(take(1)[0], 16)
            return items, [value(items) for _ in range(unsigned() if count == 15 else count)]
        if kind != STRUCT:
            return take(unsigned() if kind == BINARY else _WIDTHS[kind])
        fields, number = {}, 0
        while header := take(1)[0]:
            step, kind = divmod(header, 16)
            number = number + step if step else value(I16)
            fields[number] = kind, None if kind <= FALSE else value(kind)
        return fields

    fields: Struct = value(STRUCT)
    return fields


def encode(fields: Struct) -> bytes:
    out = bytearray()

    def unsigned(number: int) -> None:
        while number > 127:
            out.append(number & 127 | 128)
            number >>= 7
        out.append(number)

    def put(kind: int, value: Any) -> None:
        if kind in (I16, I32, I64):
            unsigned(value << 1 ^ value >> 63)
        elif kind == LIST:
            out.append(min(len(value[1]), 15) << 4 | value[0])
            if len(value[1]) >= 15:
                unsigned(len(value[1]))
            for item in value[1]:
                put(value[0], item)
        elif kind == STRUCT and not isinstance(value, bytes):  # Bytes are a struct that is encoded already.
            last = 0
            for number, (kind, field) in value.items():
                near = 0 < number - last < 16
                out.append((number - last) * near << 4 | kind)
                if not near:
                    put(I16, number)
                if kind > FALSE:
                    put(kind, field)
                last = number
            out.append(0)
        else:
            if kind == BINARY:
                unsigned(len(value))
            out.extend(value)

    put(STRUCT, fields)
    return bytes(out)
