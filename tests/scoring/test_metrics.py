import numpy as np
import pytest
import torch
from scipy import optimize, stats

from uqjobs.data.problem import Part, Problem
from uqjobs.scoring import metrics
from uqjobs.scoring.calibration import fit_conformal, fit_noise, fit_stretch
from uqjobs.scoring.predictive import Mixture
from uqjobs.scoring.run_scores import baseline_of, run_metrics
from uqjobs.store import schema


def gaussians(mean, aleatoric, epistemic=0.0):
    fields = (torch.as_tensor(value, dtype=torch.float64) for value in (mean, aleatoric, epistemic))
    return Mixture(*(field[None] for field in torch.broadcast_tensors(*fields)))


def metrics_of(predictive, y, ood=None, scores=None):
    points = metrics.describe(predictive, scores) | metrics.score(predictive, scores, torch.tensor(y))
    parts = [Part(np.zeros((len(run), 1), np.float32), run, np.arange(len(run))) for run in y]
    problems = [Problem(*[part] * 4, 0.0, 1.0, {}, None if ood is None else ood[run]) for run, part in enumerate(parts)]
    return run_metrics({name: value.numpy() for name, value in points.items()}, problems)


def test_closed_forms_of_a_gaussian_that_is_twice_too_wide():
    y = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)[None]
    found = metrics_of(gaussians(0 * y, 3, 1), y)
    levels = np.arange(1, 20) / 20
    expected = {
        "rmse": 1,
        "mae": np.sqrt(2 / np.pi),
        "nll": np.log(2 * np.sqrt(2 * np.pi)) + 1 / 8,
        "nll_gaussian": np.log(2 * np.sqrt(2 * np.pi)) + 1 / 8,
        "crps": np.sqrt(10 / np.pi) - 2 / np.sqrt(np.pi),
        "aleatoric_var": 3,
        "epistemic_var": 1,
        "calibration_error": np.mean(2 * stats.norm.cdf(2 * stats.norm.ppf(0.5 + levels / 2)) - 1 - levels),
        "baseline_rmse": 1,
        "baseline_nll": np.log(2 * np.pi * np.e) / 2,
        "baseline_crps": 1 / np.sqrt(np.pi),
        "tied_share": 0,
    }
    for percent in (50, 90, 95):
        z = stats.norm.ppf(0.5 + percent / 200)
        expected |= {f"width_{percent}": 4 * z, f"coverage_{percent}": 2 * stats.norm.cdf(2 * z) - 1}
        beyond = 2 * (stats.norm.pdf(2 * z) - 2 * z * stats.norm.sf(2 * z))
        expected[f"interval_score_{percent}"] = 4 * z + 2 / (1 - percent / 100) * beyond
    assert {name: value.item() for name, value in found.items()} == pytest.approx(expected, abs=1e-4)


def test_regions_and_auroc():
    rng = np.random.default_rng(0)
    ood = rng.random((1, 300)) < 0.3
    y, epistemic = rng.normal(size=(1, 300)), rng.integers(0, 5, (1, 300)) + ood
    found = metrics_of(gaussians(0 * y, 1, epistemic), y, ood)
    nll = -stats.norm.logpdf(y, scale=np.sqrt(1 + epistemic))
    assert (found["nll_in"].item(), found["nll_ood"].item()) == pytest.approx((nll[~ood].mean(), nll[ood].mean()))
    pairs = stats.mannwhitneyu(epistemic[ood], epistemic[~ood]).statistic
    assert found["auroc_ood"].item() == pytest.approx(pairs / ood.sum() / (~ood).sum())


def test_each_region_is_scored_as_if_it_were_the_only_test_rows():
    rng = np.random.default_rng(0)
    ood, (y, mean), epistemic = rng.random((1, 300)) < 0.3, rng.normal(size=(2, 1, 300)), rng.random((1, 300))
    found = metrics_of(gaussians(mean, 1, epistemic), y, ood)
    for region, rows in (("in", ~ood[0]), ("ood", ood[0])):
        alone = metrics_of(gaussians(mean[:, rows], 1, epistemic[:, rows]), y[:, rows])
        for name in (name for name in schema.REGIONAL_METRICS if "baseline" not in name):
            assert found[f"{name}_{region}"] == pytest.approx(alone[name]), name
        assert found[f"baseline_rmse_{region}"] == pytest.approx(np.sqrt(np.mean((y[:, rows] - y.mean()) ** 2)))
    assert set(found) == {*schema.TEST_METRICS, "tied_share", "shifted_rows"}


@pytest.mark.parametrize(("zeros", "share"), [(4, 0), (10, 0.25)])
def test_the_baseline_and_the_ties_come_from_training_targets_alone(zeros, share):
    rng = np.random.default_rng(0)
    targets, y = 1e6 + np.append(np.zeros(zeros), rng.normal(size=40 - zeros)), 1e6 + np.array([-9, 0, 0, 0.3, 9])
    train, calibration, others = (Part(None, values, None) for values in (targets[:30], targets[30:], y))
    baseline = baseline_of(Problem(train, others, calibration, others, 0.0, 1.0, {}))
    expected = np.abs(targets - y[:, None]).mean(1) - np.abs(targets - targets[:, None]).mean() / 2
    assert baseline.crps == pytest.approx(expected) and baseline.tied_share == share


def test_a_prediction_that_failed_has_infinite_interval_scores():
    found = metrics_of(gaussians([[0, np.nan]], 1), np.array([[0.0, 1.0]]))
    assert [found[name].item() for name in ("interval_score_95", "width_95", "rmse")] == [np.inf] * 3


def test_what_does_not_apply_is_not_a_number():
    y = np.zeros((1, 4))
    assert np.isnan(metrics_of(gaussians(y, 1, 1), y, y > 0)["nll_ood"])
    assert np.isnan(metrics_of(gaussians(y, 1), y, np.arange(4)[None] > 1)["auroc_ood"])


def test_noise_and_stretch_maximise_the_likelihood():
    generator = torch.Generator().manual_seed(0)
    loc, y = (torch.randn(shape, generator=generator, dtype=torch.float64) for shape in [(20, 1, 500), (1, 500)])
    raw = Mixture(0.5 * loc, torch.zeros_like(loc), torch.zeros_like(loc))
    narrow = raw.with_noise(torch.tensor(0.01))
    for candidate, fitted in ((raw.with_noise, fit_noise(raw, y, False)), (narrow.stretched, fit_stretch(narrow, y))):
        best = optimize.minimize_scalar(
            lambda v, c=candidate: -c(torch.tensor(v)).log_prob(y).mean().item(), bounds=(0.1, 20)
        )
        assert fitted.item() == pytest.approx(best.x, rel=0.01)


@pytest.mark.parametrize("rows", [19, 100])
def test_conformal_intervals_cover_under_a_badly_wrong_model(rows):
    rng, trials = np.random.default_rng(0), 4000
    held_out, y = (3 * rng.standard_t(2, (trials, count)) + 1 for count in (rows, 20))
    scores = fit_conformal(gaussians(0 * held_out, 1), torch.tensor(held_out))
    found = metrics_of(gaussians(0 * y, 1), y, scores=scores)
    for percent in (50, 90, 95):
        exact = np.ceil(round((rows + 1) * percent / 100, 9)) / (rows + 1)
        coverage = found[f"coverage_{percent}"]
        assert coverage.mean() == pytest.approx(exact, abs=4 * stats.sem(coverage))
