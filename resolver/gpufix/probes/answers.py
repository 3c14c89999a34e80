"""Inputs for the probes, and their right answers, worked out by plain Python.

No framework takes part in an answer, so a framework's own CPU code is put to the test as well.
The inputs are small integers, which even half precision holds exactly.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

#: Nested lists of numbers.
Values = Any


class Result(NamedTuple):
    """What an operation gave, and what it should have given."""

    got: Any
    expected: Values
    #: The error that is allowed, as a share of the largest expected value.
    tolerance: float = 1e-3
    #: False if it used only NVIDIA's libraries, or kernels that were compiled for the occasion.
    has_own_kernels: bool = True


class OnCpu(Exception):
    """The package cannot use the GPU, or put the work on the CPU instead."""


def grid(*shape: int, seed: int = 1) -> Values:
    """Nested lists of that shape, which hold integers from -5 to 5."""
    if len(shape) == 1:
        return [float((seed * 31 + i * i * 7 + i * seed) % 11 - 5) for i in range(shape[0])]
    return [grid(*shape[1:], seed=seed * 3 + index) for index in range(shape[0])]


def transposed(matrix: Values) -> Values:
    """The matrix with its rows and columns swapped."""
    return [list(column) for column in zip(*matrix)]


def product(left: Values, right: Values) -> Values:
    """The product of two matrices."""
    columns = transposed(right)
    return [[sum(a * b for a, b in zip(row, column)) for column in columns] for row in left]


def convolved(image: Values, filters: Values) -> Values:
    """A (channels, height, width) image under (filters, channels, height, width), unpadded."""
    size = len(filters[0][0])
    taps = [(c, i, j) for c in range(len(image)) for i in range(size) for j in range(size)]
    steps = range(len(image[0]) - size + 1)
    return [
        [
            [sum(image[c][y + i][x + j] * weights[c][i][j] for c, i, j in taps) for x in steps]
            for y in steps
        ]
        for weights in filters
    ]


LEFT, RIGHT = grid(48, 40), grid(40, 32, seed=2)
IMAGE, FILTERS = grid(3, 10, 10), grid(4, 3, 3, 3, seed=2)
LEARNING_RATE = 1 / 128


def trained_filters() -> Values:
    """FILTERS after one step of gradient descent on half the sum of the squared convolution."""
    outputs = convolved(IMAGE, FILTERS)
    trained = []
    for weights, output in zip(FILTERS, outputs):
        gradient = [convolved([channel], [[output]]) for channel in IMAGE]
        trained += [w - LEARNING_RATE * g for w, g in zip(flat(weights), flat(gradient))]
    return trained


def attention(queries: Values, keys: Values, values: Values) -> Values:
    """Scaled softmax attention for one head. Each argument is (positions, width)."""
    weights = []
    for scores in product(queries, transposed(keys)):
        powers = [math.exp((score - max(scores)) / math.sqrt(len(keys[0]))) for score in scores]
        weights.append([power / sum(powers) for power in powers])
    return product(weights, values)


def flat(values: Any) -> list[float]:
    """The numbers of a tensor, an array or nested lists, in order."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, list):
        return [values]
    return [number for each in values for number in flat(each)]


def difference(result: Result) -> str | None:
    """How the result is wrong, as the rest of a sentence. None if it is right."""
    got, expected = flat(result.got), flat(result.expected)
    if len(got) != len(expected):
        return f"gave {len(got)} values for {len(expected)}"
    limit = result.tolerance * max(map(abs, expected))
    # Written this way round, NaN is wrong too.
    wrong = [(a, b) for a, b in zip(got, expected) if not abs(a - b) <= limit]
    if not wrong:
        return None
    if not any(got):
        return "gave only zeros"
    return "gave {} of {} values wrong, such as {:g} for {:g}".format(
        len(wrong), len(got), *wrong[0]
    )
