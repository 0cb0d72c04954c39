"""`uqjobs run --debug`: one run in this process, with nothing traced, so that `print` and `breakpoint()` work."""

import logging
import shutil
from dataclasses import replace

from uqjobs import own_code
from uqjobs.folder import Folder
from uqjobs.stacking.devices import PATHS, Device
from uqjobs.store.shards import check_ours, mark_ours
from uqjobs.sweep.load import LoadedSweep
from uqjobs.sweep.manifest import write_manifest
from uqjobs.sweep.runs import Sweep
from uqjobs.training.trainers import train_runs

log = logging.getLogger("uqjobs")


def debug_one_run(folder: Folder, loaded: LoadedSweep, device: Device) -> None:
    """Train the first run that has code of the user's, or else the first. `folder` is emptied for it."""
    sweep = loaded.sweep
    setting = next((setting for setting in sweep.settings if setting.code), sweep.settings[0])
    setting = replace(setting, data=replace(setting.data, sizes=setting.data.sizes[:1]), save_model=True)
    sweep = Sweep(sweep.name, sweep.seeds[:1], [setting])
    check_ours(folder)
    if folder.marker.exists():
        shutil.rmtree(folder.root)
    mark_ours(folder)
    loaded.save_inputs(folder)
    write_manifest(folder, sweep)
    log.info("Training %s on %s, split 0, seed %d, in this process.", setting.label, setting.dataset, sweep.seeds[0])
    with own_code.from_original_files(loaded.snapshots):
        train_runs(folder, list(sweep.runs()), device=device, compiled=False, skipped_paths=len(PATHS[device]))
