"""From columns to the network's inputs. Everything here is learnt from training rows alone.

An encoding is JSON: `target` names the target, and `inputs` has an entry for each feature, either
`{column, power, shift, scale}` for a number or `{column, categories}` for one-hot text. A number may also have
`linear`, the range outside which it is compressed before it is shifted and scaled, and `knots`, by which it is then
spread by rank. A date is a number with `cycles`, each of which adds two inputs. A table's features have `fill`, which
stands in for a missing value, and `flagged`, which adds a last input that is 1 where the value is missing. A feature
that no training row has gets no entry.
"""

import logging
from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.dates import on_circle, shown, supported_cycles
from uqjobs.data.layout import layout_of, width_of
from uqjobs.data.problem import Parsed, Part, Problem
from uqjobs.data.splits import Rows, Split
from uqjobs.data.transforms import Transform

if TYPE_CHECKING:
    import pandas as pd

type Input = dict[str, Any]
type Scaling = Literal["none", "plain", "robust"]

log = logging.getLogger("uqjobs")

REACH = 10  # from the bulk of a feature's values, in widths of that bulk
REACH_AMONG_LEVELS = 100  # among fewer than ten distinct values, two or three may well lie close together
LINEAR_MARGIN = 2  # on each side of those values, in widths of their range; less makes shifted rows harder to detect
KNOTS = 128  # at most, for one feature
LEAST_SCORE_STD = 0.3  # or a feature with one rare level would have huge inputs there
LARGEST_INPUT = float(np.finfo(np.float32).max)


def shift_and_scale(values: NDArray, standardize: bool) -> tuple[float, float]:
    if not standardize:
        return 0.0, 1.0
    if values.min() == values.max():  # the computed deviation of a constant is rounding error, not zero
        return float(values[0]), 1.0
    return float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64)) or 1.0


def number_input(column: str, training_values: NDArray, standardize: bool, power: int = 1) -> Input:
    shift, scale = shift_and_scale(np.asarray(training_values, np.float64) ** power, standardize)
    return {"column": column, "power": power, "shift": shift, "scale": scale}


def robust_input(column: str, training_values: NDArray[np.float64]) -> Input:
    """Standardised on the values that are not wild, which in most columns is all of them."""
    low, high = linear_range(training_values)
    wild = is_wild(training_values, (low, high))
    usual = training_values[~wild] if wild.any() else training_values
    spec = number_input(column, usual, standardize=True) | {"linear": [low, high]}
    return spec | {"scale": (high - low) / 2} if is_constant(usual) else spec


def feature_inputs(parsed: Parsed, names: Sequence[str], train: Rows, scaling: Scaling | None) -> dict[int, Input]:
    """The entry of each feature that some training row has, by the feature's position.

    Without `scaling`, an entry holds only what decides the layout, so a number without gaps is not even read.
    """
    inputs = {}
    for at, (name, categories) in enumerate(zip(names, parsed.categories, strict=True)):
        spec: Input = {"column": name}
        if scaling or categories is not None or parsed.gaps[at] or parsed.is_date(at):
            if not (known := parsed.known(at, train)).size:
                continue
            spec["flagged"] = flagged = len(known) < len(train)
            if categories is not None:
                spec |= _categories_seen(known, categories, flagged)
            elif parsed.is_date(at):
                spec["cycles"] = supported_cycles(known)
            if scaling and categories is None:
                # Seconds since 1970 are of no use to a network unscaled.
                spec |= _scaled_number(name, known, "robust" if parsed.is_date(at) else scaling)
        inputs[at] = spec
    return inputs


def _categories_seen(known: NDArray[np.float64], categories: list[str], flagged: bool) -> Input:
    counts = np.bincount(known.astype(int))
    seen = np.flatnonzero(counts)
    # With a flag, a gap is one more category. Without, it is taken for the commonest.
    return {"categories": [categories[at] for at in seen], "fill": -1 if flagged else int(counts[seen].argmax())}


def _scaled_number(column: str, known: NDArray[np.float64], scaling: Scaling) -> Input:
    spec = robust_input(column, known) if scaling == "robust" else number_input(column, known, scaling == "plain")
    middle = (len(known) - 1) // 2  # the lower median is a value that occurs, also in a column of levels
    return spec | {"fill": float(np.partition(known, middle)[middle])}


def rank_knots(known: NDArray[np.float64]) -> list[list[float]]:
    """Some distinct training values, and the normal scores of their middle ranks, standardised over the rows."""
    ordered, normal = np.sort(known), NormalDist()
    reach = normal.inv_cdf(len(ordered) / (len(ordered) + 1))
    levels = np.array([normal.cdf(score) for score in np.linspace(-reach, reach, KNOTS)])
    values = np.unique(ordered[(levels * (len(ordered) + 1)).round().astype(int) - 1])
    ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right") + 1) / 2
    scores = np.array([normal.inv_cdf(rank / (len(ordered) + 1)) for rank in ranks])
    of_rows = np.interp(ordered, values, scores)
    return [values.tolist(), ((scores - of_rows.mean()) / max(of_rows.std(), LEAST_SCORE_STD)).tolist()]


def _spread_by_rank(values: NDArray, standardised: NDArray, knots: list[list[float]]) -> NDArray[np.float64]:
    """Ranks open up the crowded parts of a feature. They end with the training rows, so distance has the other half."""
    return (np.interp(values, knots[0], knots[1]) + 1.2 * np.arcsinh(standardised)) / 2


def is_wild(values: NDArray[np.float64], linear: Sequence[float]) -> NDArray[np.bool_]:
    """Whether each value lies outside a linear range. A gap does not."""
    return (values < linear[0]) | (values > linear[1])


def pulled_in(values: NDArray[np.float64], rows: Rows, train: Rows, spec: Input) -> NDArray[np.float64]:
    """`values`, with the wild ones of `rows` moved to the nearest end of the training rows' range."""
    if (far := rows[is_wild(values[rows], spec["linear"])]).size:
        values = values.copy()
        values[far] = values[far].clip(np.nanmin(values[train]), np.nanmax(values[train]))
    return values


def linear_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """The range outside which a value is wild: that of the values within reach of the bulk, and a margin.

    The bulk is the narrowest range with nine tenths of the distinct values, widened to hold the middle three fifths
    of the rows. Counting distinct values finds the spread of a column that is mostly zeros, and passes over a code
    such as -999 that is repeated.
    """
    ordered = np.sort(values)
    distinct = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    if len(distinct) > 2:
        held = max(2, len(distinct) - max(2, len(distinct) // 10))
        start = int(np.argmin(distinct[held - 1 :] - distinct[: len(distinct) - held + 1]))
        fifth = len(ordered) // 5
        low, high = min(distinct[start], ordered[fifth]), max(distinct[start + held - 1], ordered[-1 - fifth])
        if not is_constant(_between(distinct, low, high)):
            reach = (REACH if len(distinct) >= 10 else REACH_AMONG_LEVELS) * (high - low)
            distinct = _between(distinct, low - reach, high + reach)
    low, high = float(distinct[0]), float(distinct[-1])
    # A constant has no spread to go by, and rounding must not stand in for one.
    margin = max(abs(low), 1.0) if is_constant(distinct) else LINEAR_MARGIN * (high - low)
    return low - margin, high + margin


def is_constant(values: NDArray[np.float64]) -> bool:
    """Whether the values differ only by rounding. A timestamp varies little too, but in many values or whole units."""
    low, high = values.min(), values.max()
    spread, size = high - low, max(abs(low), abs(high))
    as_float32 = spread < 1 and spread <= 4 * np.finfo(np.float32).eps * size and len(np.unique(values)) < 10
    return bool(spread <= 1e-13 * size or as_float32)


def _between(ordered: NDArray[np.float64], low: float, high: float) -> NDArray[np.float64]:
    return ordered[np.searchsorted(ordered, low) : np.searchsorted(ordered, high, "right")]


def _compressed(values: NDArray[np.float64], low: float, high: float) -> NDArray[np.float64]:
    """Unchanged from `low` to `high`. Beyond, values keep their order, so a shifted row still lies outside the rest."""
    if low <= values.min(initial=low) and values.max(initial=high) <= high:
        return values
    inside, unit = values.clip(low, high), (high - low) / 20
    return inside + np.sign(values - inside) * unit * np.log1p(np.log1p(np.abs(values - inside) / unit))


def to_inputs(columns: Sequence[NDArray], inputs: Sequence[Input]) -> NDArray[np.float32]:
    """(rows, features). A text column comes as positions in its categories; -1, an unseen one, gives all zeros."""
    widths = [width_of(layout_of([spec])) for spec in inputs]
    x = np.empty((len(columns[0]), sum(widths)), np.float32)
    start = 0
    for values, spec, width in zip(columns, inputs, widths, strict=True):
        if (gaps := np.isnan(values)).any():
            values = np.where(gaps, spec["fill"], values)
        if "categories" in spec:
            count = len(spec["categories"])
            x[:, start : start + count] = values[:, None] == np.arange(count)
        else:
            numbers = np.asarray(values, np.float64) ** spec["power"]
            if "linear" in spec:
                numbers = _compressed(numbers, *spec["linear"])
            numbers = ((numbers - spec["shift"]) / spec["scale"]).clip(-LARGEST_INPUT, LARGEST_INPUT)
            x[:, start] = _spread_by_rank(values, numbers, spec["knots"]) if "knots" in spec else numbers
            for at, cycle in enumerate(spec.get("cycles", ())):
                x[:, start + 1 + 2 * at : start + 3 + 2 * at] = on_circle(values, cycle)
        start += width
        if spec.get("flagged"):
            x[:, start - 1] = gaps
    return x


def encoded_problem(
    columns: Sequence[NDArray],
    inputs: list[Input],
    target: str,
    y: NDArray[np.float64],
    rows: Split,
    standardize: bool,
    transform: Transform,
) -> Problem:
    x = to_inputs(columns, inputs)
    train, validation, calibration, test = (Part(x[part], y[part], part) for part in rows[:4])
    y_shift, y_scale = shift_and_scale(transform.forward(train.y), standardize)
    encoding = {"target": target, "inputs": inputs}
    return Problem(train, validation, calibration, test, y_shift, y_scale, encoding, rows.ood, transform=transform)


def encode(frame: "pd.DataFrame", encoding: dict[str, Any]) -> NDArray[np.float32]:
    """The network's inputs for the features that `read_new_rows` gave."""
    columns = []
    for spec in encoding["inputs"]:
        cells = frame[spec["column"]]
        gaps = cells.isna()
        if gaps.any() and not spec["flagged"]:
            log.warning(
                "Column %r has no value in %d rows, though every training row had one. They are given its usual "
                "value, so their predictions may be further off than their intervals say.",
                *(spec["column"], gaps.sum()),
            )
        if "categories" in spec:
            positions = cells.map({category: position for position, category in enumerate(spec["categories"])})
            if (unseen := cells[positions.isna() & ~gaps]).size:
                log.warning(
                    "Column %r has values that no training row had, such as %r, in %d rows. They match no category.",
                    *(spec["column"], unseen.iloc[0], unseen.size),
                )
            cells = positions.astype(float).fillna(-1).mask(gaps)
        elif "linear" in spec and (far := cells[is_wild(cells.to_numpy(np.float64), spec["linear"])]).size:
            log.warning(
                "Column %r has values far outside those of the training rows, such as %s, in %d rows. Their "
                "predictions may be further off than their intervals say.",
                *(spec["column"], shown(far.iloc[0], "cycles" in spec), far.size),
            )
        columns.append(cells.to_numpy(np.float64))
    return to_inputs(columns, encoding["inputs"])
