"""Register-tiled matrix products, for operands too small to repay a BLAS call."""

from collections.abc import Callable

from llvmlite import ir

from numberform.training.engines.kernels.values import (
    FLOAT,
    LANES,
    Array,
    Index,
    Lanes,
    Value,
    Variable,
    emit_if,
    emit_lanes,
    emit_range,
    emit_tiles,
    limit_above,
    multiply_add,
)

VECTOR = ir.VectorType(FLOAT, LANES)
# A contraction keeps eight partial sums on every processor, so that all round alike and train the
# same network. Where registers are wider, two rows share each one. `interleave_rows` lays them
# out beforehand, since a shuffle in the inner loop would displace a multiplication.
SHARING = LANES // 8
TILE_ROWS = 6


def multiply_matrices(
    out: Array, a: Array, b: Array, add: bool = False,
    epilogue: Callable[[Value, Index, Lanes], Value] = lambda value, row, lanes: value,
) -> None:  # fmt: skip
    """out = a @ b, or += if `add`. The rows of `out` and `b` are whole vectors.

    `epilogue(value, row, lanes)` gives what to store, while the value is still in a register.
    """
    for lanes in emit_lanes(out.shape[1], 2):
        llvm_type = ir.VectorType(FLOAT, lanes.width)
        for rows in emit_tiles(out.shape[0], TILE_ROWS):
            sums = [Variable(out[i, lanes] if add else 0.0, llvm_type) for i in rows]
            for k in emit_range(a.shape[1]):
                right = b[k, lanes]
                for i, total in zip(rows, sums, strict=True):
                    total.value = multiply_add(right, a[i, k], total.value)
            for i, total in zip(rows, sums, strict=True):
                out[i, lanes] = epilogue(total.value, i, lanes)


def interleave_rows(a: Array, out: Array) -> Array:
    """Return `a` as `contract_arrays` reads it, in `out`, which may be `a` padded to even rows."""
    if SHARING == 1:
        return a
    for i in emit_range(a.shape[0], step=2):
        for lanes in emit_lanes(a.shape[1], 1):
            upper, lower = a[i, lanes], a[limit_above(i + 1, a.shape[0] - 1), lanes]
            for row, first in (i, 0), (i + 1, 8):
                halves = [side + first + lane for side in (0, LANES) for lane in range(8)]
                out[row, lanes] = upper.shuffle(halves, lower)
    return out


def _sum_lanes(vectors: list[Value]) -> list[Value]:
    """Up to four vectors to a short vector of their sums, for each run of eight lanes."""

    def add_pairs(a: Value, b: Value) -> Value:
        even = [four + i for four in range(0, LANES, 4) for i in (0, 2, LANES, LANES + 2)]
        return a.shuffle(even, b) + a.shuffle([i + 1 for i in even], b)

    a, b, c, d = (vectors * 4)[:4]
    total = add_pairs(add_pairs(a, b), add_pairs(c, d))
    total += total.shuffle([i ^ 4 for i in range(LANES)])
    return [total.shuffle(range(i, i + len(vectors))) for i in range(0, LANES, 8)]


def _contract_tile(out: Array, a: Array, b: Array, groups: list, columns: list) -> None:
    sums = [[Variable(0.0, VECTOR) for _ in groups] for _ in columns]
    for t in emit_range(a.shape[0]):
        for k in emit_range(a.shape[2], step=LANES):
            for part in range(SHARING):
                left = [a[t, i + part, Lanes(k)] for i in groups]
                for j, column in zip(columns, sums, strict=True):
                    right = b[t, j, Lanes(k + 8 * part, 8)].shuffle(range(LANES))
                    for value, total in zip(left, column, strict=True):
                        total.value = multiply_add(right, value, total.value)
    for index, first in enumerate(groups):
        for part, result in enumerate(_sum_lanes([column[index].value for column in sums])):
            with emit_if(first + part < out.shape[0]):
                out[first + part, Lanes(columns[0], len(columns))] += result


def contract_arrays(out: Array, a: Array, b: Array) -> None:
    """out[i, j] += the sum of a[t, i, k] * b[t, j, k], once each a[t] is interleaved."""
    if SHARING == 2:  # the operand of which a tile reads more stays in the nearest cache
        for groups in emit_tiles(out.shape[0], 5, SHARING):
            for columns in emit_tiles(out.shape[1], 4):
                _contract_tile(out, a, b, groups, columns)
    else:
        for columns in emit_tiles(out.shape[1], 4):
            for groups in emit_tiles(out.shape[0], 8 if len(columns) == 1 else 3):
                _contract_tile(out, a, b, groups, columns)


def sum_squares(a: Array) -> Value:
    total = Variable(0.0, ir.VectorType(FLOAT, 8))
    for k in emit_range(a.shape[0], step=8):
        total.value = multiply_add(a[Lanes(k, 8)], a[Lanes(k, 8)], total.value)
    return _sum_lanes([total.value.shuffle(range(LANES))])[0].get_lane(0)
