"""What a methods section says of a data set's transform and of its further test sets."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from uqjobs.analysis.text.wording import counted, listing, value_text
from uqjobs.data.problem import DataRef, FurtherTest
from uqjobs.data.settings import RowSettings

TRANSFORMS = {
    "none": "the target as it is",
    "nonnegative": "the target as it is",
    "sqrt": "the target's square root",
    "log": "the target's logarithm",
}
ALTERATIONS = {
    "noise": "with Gaussian noise of {severities} training standard deviations added to {features}",
    "scale": "with {features} moved {severities} times as far from the training mean",
    "blank": "with each value of {features} made missing with probability {severities}, and then filled in",
}


def transform_sentences(references: Iterable[DataRef], splits: Iterable[int]) -> Iterator[str]:
    """Methods that hold out calibration rows have other training rows, and so a reference of their own."""
    references = list(references)
    names = [frozenset(data.transform(split).name for data in references) for split in splits]
    used = frozenset().union(*names)
    if used == {"none"}:
        return
    forms = Counter(listing(sorted({TRANSFORMS[name] for name in each}), "or") for each in names)
    learnt = listing(form + f" ({counted(count, 'split')})" * (len(forms) > 1) for form, count in forms.items())
    if used & {"sqrt", "log"}:
        is_chosen = any(getattr(data.settings, "transform", "") == "auto" for data in references)
        chosen = ", as the sign and skewness of each split's training targets decided" * is_chosen
        yield f"Models learnt {learnt}{chosen}; the transform was continued linearly beyond those targets' range."
    where = ", where no training target was negative" * ("none" in used)
    yield f"Predictions below zero were set to zero{where}; the NLL uses the density before that."


def further_test_sentences(data: DataRef) -> Iterator[str]:
    if data.tests:
        sets = [
            f"{_described(data, list(tests))} ({name})" for name, tests in groupby(data.tests, lambda test: test.name)
        ]
        yield f"The same models, calibrated as before, were also tested on {'; on '.join(sets)}."


def _described(data: DataRef, tests: list[FurtherTest]) -> str:
    settings, first = data.settings, tests[0]
    assert isinstance(settings, RowSettings) and settings.features
    written = settings.tests[first.name]
    if first.kind == "file":
        notes = [f"without {first.left_out:,} more that lacked a value"] * bool(first.left_out)
        notes += [f"{first.repeats:,} of them also in the table"] * bool(first.repeats)
        return f"the {counted(first.rows, 'row')} of {written.path}" + "".join(f", {note}" for note in notes)
    features = "every feature" if first.kind == "blank" else "every number feature"
    if written.features:
        features = listing((settings.features[at] for at in first.features), limit=99)
    severities = listing((value_text(test.severity) for test in tests), "or", limit=99)
    return "the test rows " + ALTERATIONS[first.kind].format(severities=severities, features=features)
