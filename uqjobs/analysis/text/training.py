"""How the methods were built and trained, in words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from uqjobs.analysis.planned_runs import PlannedRuns
from uqjobs.analysis.text.wording import is_number, listing, value_text
from uqjobs.methods.catalog import CATALOG, MethodSettings, OwnEstimatorSettings
from uqjobs.methods.networks.settings import OwnModelSettings
from uqjobs.settings import Settings
from uqjobs.sweep.runs import Setting

MOST_LISTED = 6
# How each of the network's and the training's settings reads. One that is absent here is given as `key = value`.
PHRASES = {
    "network": "{}",
    "hidden": "hidden widths {}",
    "activation": "{} activations",
    "number_embedding": "{} learnt values for each number",
    "frequencies": "{} frequencies behind them",
    "frequency_scale": "a starting frequency scale of {}",
    "category_embedding": "{} learnt values for a many-valued category",
    "factory": "the network made by {}",
    "epochs": "{} epochs",
    "steps": "{} steps",
    "batch_size": "batch size {}",
    "optimizer": "{} as the optimiser",
    "lr": "learning rate {}",
    "momentum": "momentum {}",
    "weight_decay": "weight decay {}",
    "schedule": "a {} schedule",
    "warmup_steps": "a linear warm-up over {} steps",
    "ema_decay": "an exponential moving average of the weights with decay {}",
    "swa_from": "the weights averaged from {} of training onwards",
    "precision": "large products in {} where the hardware had it",
    "clip_norm": "gradient norm clipped at {}",
    "evaluations": "up to {} evaluations",
    "keep": "the {} weights kept",
    "patience": "early stopping after {} epochs without improvement",
    "refit": "refit on training and validation rows: {}",
}
SWITCHED_OFF = {"weight_decay": 0, "refit": False, "clip_norm": None, "patience": None, "calibrate": "none"}
SWITCHED_OFF |= {"momentum": None, "warmup_steps": 0, "ema_decay": None, "swa_from": None, "precision": "float32"}
ABSENCES = [
    key for key in SWITCHED_OFF if key not in ("momentum", "precision")
]  # which are named where the other methods have them
NETWORKS = {"mlp": "a plain network", "tabular": "the tabular network"}
OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD", "muon": "Muon", "own": "the method's own update rule"}
MEANINGS = {
    ("optimizer", "Muon"): "Muon updates the weight matrices, with steps scaled to AdamW's, and AdamW the rest.",
    ("decay", "L2"): "Weight decay is an L2 penalty, except that AdamW and Muon decouple it from the gradient.",
    ("network", NETWORKS["tabular"]): "The tabular network has periodic embeddings and a learnt scale for each input.",
    ("head", "crps"): (
        "A crps head is a mixture of Gaussians, trained and stopped on its CRPS, and widened if its 95% intervals hold "
        "too few validation rows."
    ),
    ("head", "constant"): "A constant head has one noise level, fitted on validation rows unless it is known.",
    ("head", "gaussian"): "A gaussian head predicts the noise at each point.",
    ("head", "student_t"): "A student_t head predicts the scale and the degrees of freedom at each point.",
    ("predictive", "mixture"): "A mixture predictive is scored as the mixture of its passes or members.",
    ("predictive", "gaussian"): "A gaussian predictive has the mean and variance of its passes or members.",
    ("calibrate", "rescale"): "Rescaling fits one factor on the predictive's width, on calibration rows.",
    ("calibrate", "conformal"): "Conformal intervals are split conformal, on calibration rows.",
}


def describe_training(planned: PlannedRuns) -> str:
    """What most methods share is said once; each method's sentence has its own settings and its exceptions."""
    grids: dict[str, list[Setting]] = {}
    for (_, label), grid in planned.settings.items():
        grids.setdefault(label, []).extend(grid.values())
    # Only training shows these of a user's method.
    own_rule = set(planned.runs.loc[planned.runs["update_rule"] == "own", "setting"])
    ends_only = set(planned.runs.loc[planned.runs["keep_from"] >= 1, "setting"])
    nets = {label: [each for each in grid if not each.is_estimator] for label, grid in grids.items()}
    rows = {
        label: [_training_values(each, each.digest in own_rule, each.digest in ends_only) for each in grid]
        for label, grid in nets.items()
    }
    training = {label: _values(settings, rows[label]) for label, settings in nets.items() if settings}
    keys = dict.fromkeys(key for values in training.values() for key in values)
    shared = {key: Counter(values.get(key) for values in training.values()).most_common(1)[0][0] for key in keys}
    usual = listing(_phrases(shared | {"optimizer": None}), limit=99)
    sentences = [f"Networks were trained by {shared['optimizer']}, with {usual}."] if training else []
    for label, settings in grids.items():
        own = _values(settings, map(_method_values, settings))
        names = dict.fromkeys(_title(each.method) for each in settings)
        sentence = f"{label} is {listing(names, 'or')}"
        sentence += f" ({'; '.join(f'{key} = {value}' for key, value in own.items())})" if own else ""
        taken = training.get(label, shared)
        exceptions = {key: taken.get(key) for key in keys if taken.get(key) != shared[key]}
        changes = _phrases(exceptions) + [f"no {key}" for key in ABSENCES if exceptions.get(key, "") is None]
        sentences.append(sentence + (f", with {listing(changes, limit=99)}." if changes else "."))
    sentences += _estimator_sentences([each for settings in grids.values() for each in settings if each.is_estimator])
    methods = [setting.method for settings in grids.values() for setting in settings]
    used = {(key, str(getattr(method, key, ""))) for method in methods for key in ("head", "predictive", "calibrate")}
    for row in (row for each in rows.values() for row in each):
        used |= {
            ("network", str(row.get("network"))),
            ("optimizer", row["optimizer"]),
            ("decay", "L2" if row["weight_decay"] else ""),
        }
    sentences += [meaning for option, meaning in MEANINGS.items() if option in used]
    if any(setting.axes for settings in grids.values() for setting in settings):
        sentences.append("Braces hold the values that were searched.")
    return " ".join(sentences)


def _estimator_sentences(settings: Sequence[Setting]) -> Iterator[str]:
    def labels(chosen: Iterable[Setting]) -> str:
        return listing(dict.fromkeys(setting.label for setting in chosen), limit=99)

    if settings:
        yield f"For {labels(settings)}, each run is one fit to the training rows."
    if refitted := [setting for setting in settings if setting.train.refit]:
        searched = " where that was chosen" * any("train.refit" in setting.axes for setting in refitted)
        yield f"For {labels(refitted)}, the fit was repeated on training and validation rows{searched}."
    if own := [setting for setting in settings if isinstance(setting.method, OwnEstimatorSettings)]:
        yield (
            f"Settings of {labels(own)} that are not listed had their defaults. An estimator that predicts a mean "
            "alone has one noise level, fitted on validation rows unless it is known."
        )
        if any(setting.train.refit for setting in own):
            yield "One that stops early on validation rows, and has no refit of its own, kept its first fit."


def _training_values(setting: Setting, own_rule: bool, ends_only: bool) -> dict[str, Any]:
    """The network's and the training's settings, as they took effect."""
    values = _fields(setting.model) | _fields(setting.train)
    if not isinstance(setting.model, OwnModelSettings):  # whose `kind` would be an argument
        values = {"network": NETWORKS[values.pop("kind")], **values}
    if (
        setting.method.method in CATALOG and setting.method.weight_copies > 1
    ):  # its snapshots are the steps' own weights
        values["ema_decay"] = values["swa_from"] = None
    del values["epochs" if setting.train.steps else "steps"]
    best = setting.train.keep == "best" and setting.data.sizes[0].validation
    if ends_only or setting.method.keep_from() >= 1:
        best, values["patience"] = False, None
    values["evaluations"] += values.pop("early_evaluations") * (setting.train.keep == "best")
    if setting.train.batch_size == "full":
        values["batch_size"] = "equal to the training set"
    values["optimizer"] = OPTIMIZERS["own" if own_rule else setting.train.optimizer]
    if own_rule or setting.train.optimizer in ("sgd", "muon"):  # only Adam's goes without saying
        values["momentum"] = None if own_rule else setting.train.beta
    return values | {"keep": "best-validation" if best else "last"}


def _method_values(setting: Setting) -> dict[str, Any]:
    unused = {"method", *setting.method.unused()}
    return {key: value for key, value in _fields(setting.method).items() if key not in unused}


def _title(method: MethodSettings) -> str:
    if isinstance(method, OwnEstimatorSettings):
        return method.estimator
    return CATALOG[method.method].title if method.method in CATALOG else method.method


def _fields(settings: Settings) -> dict[str, Any]:
    return vars(settings) | (settings.model_extra or {})


def _values(settings: Sequence[Setting], rows: Iterable[dict[str, Any]]) -> dict[str, str]:
    """Key -> the values that it took, in words."""
    taken: dict[str, dict[str, dict[str, Any]]] = {}
    for setting, row in zip(settings, rows, strict=True):
        for key, value in row.items():
            taken.setdefault(key, {}).setdefault(setting.dataset, {})[repr(value)] = value
    texts = {}
    for key, by_dataset in taken.items():
        if key in SWITCHED_OFF and all(list(each.values()) == [SWITCHED_OFF[key]] for each in by_dataset.values()):
            continue
        described = {dataset: _choices(list(values.values())) for dataset, values in by_dataset.items()}
        usual = Counter(described.values()).most_common(1)[0][0]
        unusual = [f"{dataset}: {text}" for dataset, text in described.items() if text != usual]
        texts[key] = usual + (f" ({'; '.join(unusual)})" if unusual else "")
    return texts


def _choices(values: list[Any]) -> str:
    if len(values) > MOST_LISTED and all(map(is_number, values)):
        return f"{{{len(values):,} values from {value_text(min(values))} to {value_text(max(values))}}}"
    return value_text(values[0]) if len(values) == 1 else f"{{{listing(map(value_text, values), 'or')}}}"


def _phrases(values: dict[str, str | None]) -> list[str]:
    return [PHRASES.get(key, "{1} = {0}").format(value, key) for key, value in values.items() if value is not None]
