"""What a method or an estimator predicts, and the distribution that this stands for."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from uqjobs.errors import InputError
from uqjobs.scoring.predictive import Mixture, Predictive
from uqjobs.scoring.quantiles import Quantiles, Samples

ROUNDING = 1e-6  # of a variance in standardised units, or of a weight
WEIGHT_SUM_TOLERANCE = 1e-3

# For each field that decides what a prediction is: the others that it needs, and those that it allows.
KINDS = {
    "quantiles": (("levels",), ("mean", "epistemic")),
    "samples": ((), ("mean", "epistemic")),
    "weights": (("mean", "aleatoric"), ("epistemic", "df")),
    "mean": ((), ("aleatoric", "epistemic", "df")),
}

Fields = dict[str, Tensor]


class _Components(NamedTuple):
    mean: Any = None
    aleatoric: Any = None  # None asks for one noise level, fitted on validation rows unless it is known
    epistemic: Any = None  # beyond the disagreement of components
    df: Any = None


class Prediction(_Components):
    """A Gaussian with variance `aleatoric + epistemic` or, given `df`, a Student-t with that squared scale.

    Each field is a tensor or an array, `(rows,)`. With `(components, rows)` it is an equal mixture of models that
    disagree or, given `weights`, one model's noise. Instead it may be `quantiles` at `levels`, or `samples` of the
    target, with the rows last; `mean` and `epistemic` then only describe them. A third axis, in front, is for members.

    As a tuple it has the four fields that need no keyword.
    """

    weights: Any = None
    quantiles: Any = None
    levels: Any = None
    samples: Any = None

    def __new__(
        cls,
        mean: Any = None,
        aleatoric: Any = None,
        epistemic: Any = None,
        df: Any = None,
        *,
        weights: Any = None,
        quantiles: Any = None,
        levels: Any = None,
        samples: Any = None,
    ) -> Self:
        self = super().__new__(cls, mean, aleatoric, epistemic, df)
        self.weights, self.quantiles, self.levels, self.samples = weights, quantiles, levels, samples
        return self

    def given(self) -> dict[str, Any]:
        """The fields that are not None."""
        names = *self._fields, "weights", "quantiles", "levels", "samples"
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self.given() | changes)

    def __iter__(self) -> Iterator[Any]:
        if lost := [name for name in self.given() if name not in self._fields]:
            raise InputError(f"Unpacking this Prediction would lose its `{lost[0]}`. Read its fields by name.")
        return super().__iter__()

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self[:]

    def __repr__(self) -> str:
        return f"Prediction({', '.join(f'{name}={value!r}' for name, value in self.given().items())})"


def fields_of(prediction: Prediction, rows: int, like: Tensor) -> Fields:
    """The given fields, each `(members, values, rows)` with the type and device of `like`.

    `values` counts the components, quantiles or samples. Only shapes are checked, so this can be traced.
    """
    if not isinstance(prediction, Prediction):
        raise InputError(f"`predict` must return a uqjobs.Prediction, not a {type(prediction).__name__}.")
    given = prediction.given()
    kind = _kind(given)
    fields = {name: _as_tensor(name, value, like) for name, value in given.items()}
    shapes = {name: tuple(field.shape) for name, field in fields.items()}
    for name, field in fields.items():
        if name == "levels" or (name == "weights" and field.dim() == 1):
            fields[name] = field.reshape(-1, 1)  # the same for every row
        else:
            _check_shape(name, kind, shapes[name], rows)
    if kind in ("quantiles", "samples"):  # whatever describes them has no axis for them
        fields |= {name: fields[name].unsqueeze(-2) for name in KINDS[kind][1] if len(shapes.get(name, ())) == 2}
    if (shape := _common_shape(fields, kind, rows)) is None:
        listed = ", ".join(f"{name} is {found}" for name, found in shapes.items())
        raise InputError(f"The shapes of the Prediction's fields do not match for {rows} rows: {listed}.")
    return {name: field.expand(shape) for name, field in fields.items()}


def includes_noise(names: Collection[str]) -> bool:
    """Whether a prediction with these fields describes the target, rather than only its mean."""
    return any(name in names for name in ("aleatoric", "quantiles", "samples"))


def predictive_of(fields: Fields, *, trusted: bool = False) -> Predictive:
    """From fields of the shape `(members, passes, values, *points)`, in standardised units.

    Members and passes are mixed equally. Unless the values are `trusted` they are checked, which waits for a GPU.
    """
    if not trusted:
        fields = _sound(fields)
    if "quantiles" in fields or "samples" in fields:
        told = {name: fields[name][:, :, 0].flatten(0, 1) for name in ("mean", "epistemic") if name in fields}
        if "quantiles" in fields:
            return Quantiles.of(fields["quantiles"].flatten(0, 1), _levels(fields["levels"]), **told)
        samples = fields["samples"]
        if samples.shape[:3].numel() < 2:
            raise InputError("Prediction.samples needs two samples or more for each row.")
        # With one sample a pass, nothing tells the passes' disagreement from the noise.
        return Samples.drawn(samples.flatten(0, 1) if samples.shape[2] > 1 else samples.flatten(1, 2), **told)
    flat = {name: field.flatten(0, 2) for name, field in fields.items()}
    zero = flat["mean"].new_zeros(()).expand_as(flat["mean"])
    components = flat["mean"], flat.get("aleatoric", zero), flat.get("epistemic", zero), flat.get("df")
    if (weights := fields.get("weights")) is None:
        return Mixture(*components)
    weights = weights / (weights.sum(2, keepdim=True) * weights.shape[:2].numel())
    return Mixture(*components, weights.flatten(0, 2), modes=weights.shape[2])


def _kind(given: Collection[str]) -> str:
    kind = next((name for name in KINDS if name in given), None)
    if kind is None:
        raise InputError("A Prediction needs `mean`, `quantiles` or `samples`.")
    needed, allowed = KINDS[kind]
    if missing := [name for name in needed if name not in given]:
        raise InputError(f"A Prediction with `{kind}` also needs `{missing[0]}`.")
    if extra := [name for name in given if name not in (kind, *needed, *allowed)]:
        raise InputError(f"A Prediction with `{kind}` cannot also have `{extra[0]}`.")
    return kind


def _as_tensor(name: str, value: Any, like: Tensor) -> Tensor:
    try:
        if isinstance(value, list | tuple) and not all(isinstance(item, int | float) for item in value):
            return torch.stack([_as_tensor(name, item, like) for item in value])
        if not isinstance(value, Tensor | int | float | list | tuple):
            value = np.array(value, dtype=float)  # torch takes no pandas object, and no reversed or read-only array
        return torch.as_tensor(value, dtype=like.dtype, device=like.device)
    except (TypeError, ValueError) as error:
        raise InputError(f"Prediction.{name} must hold numbers: {error}.") from None


def _check_shape(name: str, kind: str, shape: tuple[int, ...], rows: int) -> None:
    per_row = name in ("mean", "quantiles", "samples")
    most = 3 if kind == "weights" or name == kind != "mean" else 2
    constant = (not per_row or rows == 1) and (set(shape) <= {1} or (kind == "weights" and shape[-1] == 1))
    if len(shape) > most or not (constant or shape[-1:] == (rows,)):
        axis = {"quantiles": "levels", "samples": "samples"}.get(name, "components")
        expected = f"({axis}, rows)" if most == 3 else "(rows,) or (components, rows)" if kind == "mean" else "(rows,)"
        raise InputError(f"Prediction.{name} must have the shape {expected}, but is {shape} for {rows} rows.")


def _common_shape(fields: Fields, kind: str, rows: int) -> torch.Size | None:
    """None where broadcasting fails, or would hide a mistake by repeating the field that counts the values."""
    shapes = {name: (1, 1, *field.shape)[-3:] for name, field in fields.items() if field.dim()}
    try:
        common = torch.Size(np.broadcast_shapes((1, 1, rows), *shapes.values()))  # torch's own imports sympy
    except ValueError:
        return None
    if kind == "mean":
        return common
    leading = shapes.get("mean" if kind == "weights" else kind, (1, 1, 1))
    paired = shapes.get("levels" if kind == "quantiles" else kind, (1, 1, 1))
    return common if leading[:2] == common[:2] and paired[1] == common[1] else None


def _sound(fields: Fields) -> Fields:
    """Removes rounding errors below zero, and refuses anything worse. What is not finite counts as divergence."""
    for name, least in (("aleatoric", 0), ("epistemic", 0), ("weights", 0), ("df", 2)):
        if name in fields and (wrong := fields[name].isfinite() & (fields[name] < least - ROUNDING)).any():
            raise InputError(
                f"Prediction.{name} must not be below {least}, but `predict` gave {fields[name][wrong].min():.3g}."
            )
    if "weights" in fields:
        sums = fields["weights"].sum(2)
        if (wrong := sums.isfinite() & ((sums - 1).abs() > WEIGHT_SUM_TOLERANCE)).any():
            raise InputError(f"Prediction.weights must sum to 1 over the components, but sum to {sums[wrong][0]:.4g}.")
    if "levels" in fields:
        levels, each = _levels(fields["levels"]), fields["levels"].movedim(2, -1)
        if len(levels) < 2 or not all(low < high for low, high in zip((0, *levels), (*levels, 1), strict=True)):
            raise InputError(f"Prediction.levels must be two or more rising numbers between 0 and 1, not {levels}.")
        if (each != each[(0,) * (each.dim() - 1)]).any():
            raise InputError("Prediction.levels must be the same in every pass, member and run.")
    return fields | {
        name: fields[name].clamp(min=0) for name in ("aleatoric", "epistemic", "weights") if name in fields
    }


def _levels(field: Tensor) -> tuple[float, ...]:
    """As they were written, before float32 rounded them."""
    return tuple(float(f"{level:.7g}") for level in field[0, 0].flatten(1)[:, 0].tolist())
