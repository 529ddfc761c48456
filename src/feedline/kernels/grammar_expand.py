"""Steps to the dense arrays `x` and `masks`."""

from typing import Any

from feedline.kernels.compile import kernel
from feedline.kernels.memory import zero


@kernel
def expand_rows(
    ends: Any, columns: Any, allowed: Any, spans: Any, rule_column: Any, x: Any, masks: Any
) -> int:
    """Fill `x` and `masks`. Returns the first row that cannot have come from this grammar, or -1.

    `spans[column]` holds the first rule of the column's group, the group's size, and the column's place in it.
    """
    rows, max_steps, width = x.shape
    for row in range(rows):
        start, steps = ends[row], ends[row + 1] - ends[row]
        if steps > max_steps:
            return row
        # Row by row, so that the ones are set while the zeros are still in the processor's cache.
        zero(x.ctypes.data + row * max_steps * width, max_steps * width)
        zero(masks.ctypes.data + row * max_steps * width, max_steps * width)
        for step in range(steps):
            column, bits = columns[start + step], allowed[start + step]
            if column >= len(spans) or not bits >> min(spans[column, 2], 63) & 1:
                return row
            x[row, step, column] = 1
            first = spans[column, 0]
            for place in range(spans[column, 1]):
                masks[row, step, rule_column[first + place]] = bits & 1
                bits >>= 1
        for step in range(steps, max_steps):
            x[row, step, width - 1] = masks[row, step, width - 1] = 1
    return -1
