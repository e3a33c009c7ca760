"""Working through a matrix that is too large to form."""

BLOCK_ELEMENTS = 2**24
"""Size of the largest block of similarities that is formed at once."""


def row_blocks(rows: int, columns: int) -> list[slice]:
    """Split a rows x columns matrix into bands of at most ``BLOCK_ELEMENTS``."""
    step = max(BLOCK_ELEMENTS // columns, 1)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]
