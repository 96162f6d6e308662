"""How rows are split between kernel calls. The data's shape decides, never the threads."""

#: The least work that is worth a hand-off to another thread, as bytes read.
_LEAST_BYTES = 1 << 20
#: With less work in each of many calls, Python's share shows.
_USUAL_BYTES = 4 << 20
#: The most work in one call: Ctrl-C has to wait for it, and temporaries grow with it.
_MOST_BYTES = 16 << 20
_USUAL_COUNT = 32
_ALIGNMENT = 16


def split_rows(
    rows: int, row_bytes: float, least_bytes: float = 0, most_bytes: int = _MOST_BYTES
) -> list[tuple[int, int]]:
    """Even ranges of rows, of about `least_bytes` or more if that leaves two of them."""
    total = rows * row_bytes
    if total < 2 * _LEAST_BYTES:
        return [(0, rows)]
    size = max(min(max(total / _USUAL_COUNT, _USUAL_BYTES), most_bytes), least_bytes)
    count = 2 * max(1, round(total / size / 2))  # an even count shares out well
    step = -(-rows // count)
    step += -step % _ALIGNMENT if step > _ALIGNMENT else 0
    return [(start, min(start + step, rows)) for start in range(0, rows, step)]
