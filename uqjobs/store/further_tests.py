"""Scores and predictions on further test sets. They lie beside the runs, since they can be added to finished ones.

A pair of files with one name holds some runs on some test sets, each run on each. The scores are the proof of success.
"""

from collections.abc import Iterable

import pyarrow as pa

from uqjobs.folder import Folder, unique_name
from uqjobs.store import schema
from uqjobs.store.shards import writing

_KEYS = [pa.field(name, pa.string()) for name in ("run_id", "test_id", "attempt")]  # the attempt that trained the model
SCORES = pa.schema([*_KEYS, *map(schema.RUNS.field, (*schema.TEST_METRICS, "shifted_rows"))])
PREDICTIONS = pa.schema([*_KEYS, *list(schema.PREDICTIONS)[1:]])


def write_tests(folder: Folder, pieces: Iterable[tuple[pa.Table, pa.Table]]) -> None:
    """Each piece is some scores and their predictions, which are written as they come."""
    name, scores = f"{unique_name()}.parquet", []
    with writing(folder.test_predictions / name, PREDICTIONS) as write:
        for scored, predictions in pieces:
            scores.append(schema.conformed(scored, SCORES))
            write(schema.conformed(predictions, PREDICTIONS))
    with writing(folder.test_scores / name, SCORES) as write:
        write(pa.concat_tables(scores))
