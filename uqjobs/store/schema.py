"""The columns of every shard. A column may be added without a new format: in older shards it reads as null."""

import pyarrow as pa

from uqjobs.scoring.levels import INTERVALS, QUANTILES, REGIONS, in_region

FORMAT_VERSION = 1

# These are stored for all test rows and, where some are shifted, for each region.
REGIONAL_METRICS = (
    "rmse",
    "mae",
    "nll",
    "nll_gaussian",
    "crps",
    *(f"{name}_{percent}" for name in ("coverage", "width", "interval_score") for percent in INTERVALS),
    "calibration_error",
    "aleatoric_var",
    "epistemic_var",
    "baseline_crps",
    "baseline_rmse",
    "baseline_nll",
)
TEST_METRICS = (*(in_region(name, region) for name in REGIONAL_METRICS for region in ("", *REGIONS)), "auroc_ood")
VALIDATION_METRICS = ("val_nll", "val_rmse", "val_mae", "val_crps")
METRICS = (*TEST_METRICS, *VALIDATION_METRICS)

RUNS = pa.schema(
    [
        ("run_id", pa.string()),
        ("dataset", pa.string()),
        ("method", pa.string()),
        ("split", pa.int64()),
        ("seed", pa.int64()),
        ("config", pa.string()),
        ("status", pa.string()),
        *((metric, pa.float64()) for metric in METRICS),
        ("tied_share", pa.float64()),  # of the training targets, at their commonest value
        ("shifted_rows", pa.float64()),
        ("noise_std", pa.float64()),
        ("best_epoch", pa.float64()),
        ("epochs_trained", pa.float64()),
        ("diverged_what", pa.string()),
        ("diverged_step", pa.int64()),
        ("diverged_stage", pa.string()),
        ("update_rule", pa.string()),
        ("keep_from", pa.float64()),
        ("seconds", pa.float64()),
        ("device", pa.string()),
        ("path", pa.string()),
        ("torch_version", pa.string()),
        ("probly_version", pa.string()),
        ("libraries", pa.string()),  # an estimator's, as in "catboost 1.2.10, scikit-learn 1.7.2"
        ("uqjobs_version", pa.string()),
        ("host", pa.string()),
        ("slurm_job", pa.string()),
        ("finished_at", pa.timestamp("us", tz="UTC")),
        ("training_id", pa.string()),  # equal for runs that train the same model, however they score it
        ("attempt", pa.string()),  # the name that this run's files share in every table
        ("format_version", pa.int16()),
    ]
)

PREDICTIONS = pa.schema(
    [
        ("run_id", pa.string()),
        ("point", pa.int64()),  # the test row's position in the data set
        ("y", pa.float64()),
        ("ood", pa.bool_()),
        ("mean", pa.float64()),
        ("aleatoric_var", pa.float64()),
        ("epistemic_var", pa.float64()),
        *((name, pa.float64()) for name in QUANTILES),
        ("pit", pa.float32()),
        ("nll", pa.float32()),
    ]
)

CURVES = pa.schema(
    [
        ("run_id", pa.string()),
        ("epoch", pa.float32()),
        ("train_nll", pa.float32()),
        ("val_nll", pa.float32()),
        ("loss", pa.float32()),
    ]
)


def conformed(rows: pa.Table, columns: pa.Schema) -> pa.Table:
    """The rows with exactly these columns. One that was added after they were stored is null."""
    stored = rows.schema.names
    if stored == columns.names:
        return rows
    arrays = [rows[each.name] if each.name in stored else pa.nulls(len(rows), each.type) for each in columns]
    return pa.Table.from_arrays(arrays, schema=columns)
