"""Further test sets for a trained model: other files, and the test rows with noisy, scaled or blanked features."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.encoding import Input, is_constant, is_wild
from uqjobs.data.problem import FurtherTest, Parsed
from uqjobs.data.settings import (
    ALTERATIONS,
    FrameSettings,
    FurtherTestSettings,
    Reading,
    RowSettings,
    fills_gaps,
    find_column,
)
from uqjobs.data.splits import count_shared
from uqjobs.digests import digest_of
from uqjobs.errors import InputError
from uqjobs.files import located

log = logging.getLogger("uqjobs")

MAX_TESTS = 100  # files and severities, for one data set
REVISION = 1  # raise it when `altered` changes, so that stored scores are not taken for the new rows'
_NOISE_STREAM, _BLANK_STREAM = 4, 5


def read_tests(settings: RowSettings, parsed: Parsed, base: Path) -> tuple[tuple[FurtherTest, ...], list[Parsed]]:
    """The test sets that the settings of a table ask for once it has been read, and the files among them."""
    count = sum(len(test.noise + test.scale + test.blank) or 1 for test in settings.tests.values())
    if count > MAX_TESTS:
        raise InputError(f"`tests` has {count:,} files and severities. The limit is {MAX_TESTS}.")
    tests, files = list[FurtherTest](), list[Parsed]()
    for name, test in settings.tests.items():
        if not name.strip() or not name.isprintable():
            raise InputError(f"`tests`: the name {name!r} must be one line of visible text.")
        try:
            if not test.path:
                tests += _alterations(name, test, settings, parsed)
                continue
            file, left_out = _read_file(located(base, test.path), test, settings, parsed)
        except InputError as error:
            raise InputError(f"`tests.{name}`: {error}") from error
        rows, repeats = len(file.y), count_shared(parsed, file)
        if left_out:
            log.warning("%s: dropped %d of %d rows, which lack a value.", test.path, left_out, rows + left_out)
        if repeats:
            log.warning("%s: %d of %d rows are also in the table that is trained on.", test.path, repeats, rows)
        tests.append(FurtherTest(name, "file", file.digest, None, (), file.digest, rows, left_out, repeats))
        files.append(file)
    return tuple(tests), files


def altered(
    values: NDArray[np.float64], training: NDArray[np.float64], spec: Input, test: FurtherTest, key: tuple[int, int]
) -> NDArray[np.float64]:
    """One feature of the test rows. `key` is the split and the feature, so runs and severities share their draws."""
    assert test.severity is not None
    if test.kind == "blank":
        return np.where(np.random.RandomState([_BLANK_STREAM, *key]).rand(len(values)) < test.severity, np.nan, values)
    usual = training[~is_wild(training, spec["linear"])] if "linear" in spec else training
    if is_constant(usual):
        return values
    if test.kind == "scale":
        return values + (test.severity - 1) * (values - usual.mean())
    return values + test.severity * usual.std() * np.random.RandomState([_NOISE_STREAM, *key]).randn(len(values))


def _alterations(name: str, test: FurtherTestSettings, settings: RowSettings, parsed: Parsed) -> Iterator[FurtherTest]:
    assert settings.features
    kind = next(kind for kind in ALTERATIONS if getattr(test, kind))
    fitting = {
        feature: at
        for at, feature in enumerate(settings.features)
        if kind == "blank" or (parsed.categories[at] is None and not parsed.is_date(at))
    }
    named = [find_column(feature, settings.features, "features") for feature in test.features or ()]
    if not fitting or (named and not set(named) <= fitting.keys()):
        unfit = f"{min(set(named) - fitting.keys())!r} is not one" if named else "the table has none"
        raise InputError(f"`{kind}` is for number features, and {unfit}.")
    features = tuple(sorted({fitting[feature] for feature in named or fitting}))
    for severity in sorted(set(getattr(test, kind))):
        yield FurtherTest(name, kind, digest_of([kind, severity, features, REVISION]), severity, features)


def _read_file(path: Path, test: FurtherTestSettings, settings: RowSettings, parsed: Parsed) -> tuple[Parsed, int]:
    """The file with the table's features and codes for categories, and how many of its rows were left out."""
    from uqjobs.data.tabular.checks import check_no_summary  # these import pandas
    from uqjobs.data.tabular.new_rows import read_new_rows

    assert settings.features and settings.target
    inputs: dict[int, Input] = {}
    for at, (name, categories) in enumerate(zip(settings.features, parsed.categories, strict=True)):
        if parsed.gaps[at] < len(parsed.y):
            kind = {"categories": categories} if categories else {"cycles": []} if parsed.is_date(at) else {}
            inputs[at] = {"column": name, **kind}
    drops = getattr(settings, "missing", None) == "drop"
    reading = Reading(**test.model_dump(include=set(Reading.model_fields), exclude_unset=True))
    encoding = {"inputs": [*inputs.values(), {"column": settings.target}]}
    rows = read_new_rows(
        path, settings.model_copy(update={"missing": "fill"}) if drops else settings, encoding, reading
    )
    has_target = rows.features[settings.target].notna().to_numpy()
    is_kept = has_target if fills_gaps(settings) else rows.features.notna().all(axis=1).to_numpy()
    kept = rows.features[is_kept]
    if kept.empty:
        raise InputError(f"{path} has no row with {'all its values' if drops else 'a target'}.")
    x, known = np.full((len(parsed.x), len(kept)), np.nan), list(parsed.categories)
    for at, spec in inputs.items():
        cells = kept[spec["column"]]
        if "categories" in spec:
            known[at] = [*spec["categories"], *sorted(set(cells.dropna()) - set(spec["categories"]))]
            cells = cells.map({category: position for position, category in enumerate(known[at] or ())})
        x[at] = cells.to_numpy(np.float64)
    y = kept[settings.target].to_numpy(np.float64)
    if isinstance(settings, FrameSettings):
        numbers = [x[at] for at, spec in inputs.items() if spec.keys() == {"column"}]
        sheet = rows.sheet._replace(cells=rows.sheet.cells[is_kept])
        check_no_summary(sheet, y, numbers, np.cumsum(is_kept)[~has_target], settings)
    return Parsed(x, y, known, dates=parsed.dates), int((~is_kept).sum())
