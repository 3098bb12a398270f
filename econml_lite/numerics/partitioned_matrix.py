"""The controls matrix of data read in partitions: each operation is `Matrix`'s own, added up."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .matrix import Matrix, upper_triangle
from .partitioned import by_row, summed
from .rows import Array


def _stacked_triangle(first: Array, second: Array) -> Array:
    return upper_triangle(np.vstack([first, second]))


def _sum_of(method: Callable[..., Any], add: Callable[..., Any] = operator.add) -> Any:
    return lambda self, *args: summed(method, add)(self.parts, *args)


def _rows_of(method: Callable[..., Any]) -> Any:
    return lambda self, *args: by_row(method)(self.parts, *args)


def _matrix_of(method: Callable[..., Any]) -> Any:
    def call(self: "PartitionedMatrix", *args: Any) -> "PartitionedMatrix":
        args = tuple(getattr(arg, "parts", arg) for arg in args)
        return PartitionedMatrix(by_row(method)(self.parts, *args))

    return call


class PartitionedMatrix(Matrix):
    """`parts` is a `Matrix` in each partition, with that partition's distinct rows and index."""

    def __new__(cls, *args: Any) -> "PartitionedMatrix":
        return object.__new__(cls)

    def __init__(self, parts: Any, *more: Any):
        if not isinstance(parts.example, Matrix):
            parts = by_row(Matrix)(parts, *more)
        self.parts, self.shift, self.n_columns = parts, parts.example.shift, parts.example.n_columns
        self.n_rows = self.n_stored = len(parts)

    gram = _sum_of(Matrix.gram)
    crossprod = _sum_of(Matrix.crossprod)
    moments = _sum_of(Matrix.moments)
    moments_by = _sum_of(Matrix.moments_by)
    column_squares = _sum_of(Matrix.column_squares)
    group_sums = _sum_of(Matrix.group_sums)
    triangle = _sum_of(Matrix.triangle, _stacked_triangle)
    matvec = _rows_of(Matrix.matvec)
    matvec_by = _rows_of(Matrix.matvec_by)
    row_squares = _rows_of(Matrix.row_squares)
    to_array = _rows_of(Matrix.to_array)
    times = _matrix_of(Matrix.times)
    select = _matrix_of(Matrix.select)
    joined = _matrix_of(Matrix.joined)
