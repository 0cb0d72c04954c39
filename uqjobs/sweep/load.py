"""Loading a sweep: everything is read and checked here, before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uqjobs.data.problem import Parsed
from uqjobs.data.sources import Sources
from uqjobs.data.stored import store
from uqjobs.folder import Folder
from uqjobs.own_code import Snapshot
from uqjobs.sweep.document import Document, read_document
from uqjobs.sweep.expansion import expand_sweep
from uqjobs.sweep.own_metrics import freeze_metrics
from uqjobs.sweep.runs import Sweep
from uqjobs.sweep.variants import Variants
from uqjobs.sweep.written import Written


@dataclass(frozen=True)
class LoadedSweep:
    """A sweep, with the data and the user's code exactly as they were when its run ids were computed."""

    sweep: Sweep
    tables: Sequence[Parsed]
    snapshots: Sequence[Snapshot]

    def save_inputs(self, folder: Folder) -> None:
        """Workers read these copies, so later edits of the originals cannot put a result under the wrong id."""
        for table in self.tables:
            store(folder.data, table)
        for snapshot in self.snapshots:
            snapshot.store(folder.code)


def load_sweep(source: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> LoadedSweep:
    """`source` is a sweep file, the name of a preset, or what such a file would hold."""
    return load_document(*read_document(source, overrides))


def load_document(document: Document, base: Path, written: Written | None = None) -> LoadedSweep:
    """`base` is the folder that its paths are relative to."""
    sources, variants = Sources(base), Variants(base)
    metrics, snapshots = freeze_metrics(document.metrics, base)
    sweep = replace(expand_sweep(document, sources, variants), written=written, metrics=metrics)
    return LoadedSweep(sweep, list(sources.tables.values()), [*variants.snapshots.values(), *snapshots])
