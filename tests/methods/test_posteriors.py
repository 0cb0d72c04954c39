"""laplace, swag and sghmc against references that share no code with them."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy.optimize import minimize_scalar

from tests.training.harness import prepare, small, table, train
from tests.training.plain import train_plainly
from uqjobs.data.stored import load_problem
from uqjobs.errors import InputError
from uqjobs.methods.swag import GaussianOfSnapshots
from uqjobs.store.results import load_predictions
from uqjobs.sweep.load import load_sweep

LINE = {"n_train": 60, "degree": 1, "known_noise": True, "validation": 0}


def trained(sweep, root):
    """Each run with its row, its problem and its saved tensors."""
    sweep |= {"save_models": True}
    rows = train(sweep, root).set_index("run_id", drop=False)
    folder, (group,) = prepare(sweep, root)
    saved = load_file(folder.model(rows["attempt"].iloc[0]))
    for run in group.runs:
        prefix = f"{run.run_id}/weights/"
        tensors = {name.removeprefix(prefix): value[0] for name, value in saved.items() if name.startswith(prefix)}
        yield run, rows.loc[[run.run_id]], load_problem(folder.data, run.setting.data, run.split, run.seed), tensors


def design(part):
    return np.c_[part.x.astype(float), np.ones(len(part.x))]


def exact_posterior(problem, noise_var, prior_precision):
    """Of a linear model's weights and bias, in standardised units."""
    x, y = design(problem.train), (problem.train.y - problem.y_shift) / problem.y_scale
    covariance = np.linalg.inv((x.T / noise_var) @ x + prior_precision * np.eye(x.shape[1]))
    return covariance @ (x.T / noise_var) @ y, covariance


def assert_epistemic_follows(covariance, problem, points):
    x = design(problem.test)
    np.testing.assert_allclose(points["epistemic_var"], (x @ covariance * x).sum(1) * problem.y_scale**2, rtol=1e-4)


def test_laplace_is_the_exact_posterior_of_a_linear_model(tmp_path):
    rows, noise_var, precision = 60, 3.0, 20.0
    decay = 2 * noise_var * precision / rows  # the same prior, for the mean squared error
    options = {"batch_size": "full", "epochs": 600, "lr": 0.05, "weight_decay": decay}
    data = LINE | {"standardize": False, "noise_var": noise_var}
    sweep = small({"laplace": {"prior_precision": precision}}, hidden=(), data=data, **options)
    for _, row, problem, _ in trained(sweep, tmp_path):
        mean, covariance = exact_posterior(problem, noise_var, precision)
        points = load_predictions(tmp_path, row)
        np.testing.assert_allclose(points["mean"], design(problem.test) @ mean, atol=1e-3)
        assert_epistemic_follows(covariance, problem, points)


@pytest.mark.parametrize("head", ["gaussian", "constant"])
def test_laplace_weighs_rows_by_their_noise_under_the_prior_of_greatest_evidence(head, tmp_path):
    sweep = small({"laplace": {"head": head}}, seeds=1, hidden=(), epochs=40, data={"n_train": 400})
    ((_, row, problem, tensors),) = trained(sweep, tmp_path)
    x, y = design(problem.train), (problem.train.y - problem.y_shift) / problem.y_scale
    weights = np.c_[tensors["0.linear.weight"], tensors["0.linear.bias"]].astype(float)
    if head == "gaussian":
        noise_var = np.logaddexp(0, x @ weights[1]) ** 2 + 1e-6
        assert noise_var.max() > 2 * noise_var.min()
    else:
        noise_var = np.mean((x @ weights[0] - y) ** 2)

    def minus_twice_the_evidence(log_precision):
        _, covariance = exact_posterior(problem, noise_var, np.exp(log_precision))
        prior = np.exp(log_precision) * weights[0] @ weights[0] - x.shape[1] * log_precision
        return prior - np.linalg.slogdet(covariance)[1]

    _, covariance = exact_posterior(problem, noise_var, np.exp(minimize_scalar(minus_twice_the_evidence).x))
    assert_epistemic_follows(covariance, problem, load_predictions(tmp_path, row))


@pytest.mark.parametrize(
    ("temperature", "options"),
    [(1.0, {}), (0.25, {"batch_size": "full", "schedule": "constant"})],
    ids=["default", "cold"],
)
def test_sghmc_samples_the_exact_posterior_of_a_linear_model(temperature, options, tmp_path):
    method = {"sghmc": {"prior_std": 0.15, "temperature": temperature}}
    sweep = small(method, seeds=64, hidden=(), data=LINE | {"n_train": 64})
    sweep["train"] = {"steps": 2000, "evaluations": 1} | options
    whitened = []
    for _, _, problem, tensors in trained(sweep, tmp_path):
        mean, covariance = exact_posterior(problem, problem.standard_noise_var, 0.15**-2)
        whitened.append(np.linalg.solve(np.linalg.cholesky(temperature * covariance), (tensors["snapshots"] - mean).T))
    whitened = np.concatenate(whitened, 1)
    np.testing.assert_allclose(whitened.mean(1), 0, atol=0.1)
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=0.12)


@pytest.mark.usefixtures("float64")
def test_swag_has_the_moments_of_the_iterates_before_the_kept_epoch(tmp_path):
    options = {"hidden": (3,), "batch_size": "full", "epochs": 64, "lr": 0.3, "schedule": "constant"}
    options |= {"evaluations": 2, "early_evaluations": 0}
    method = {"start": 0.0625, "snapshots": 4}  # so each snapshot's step is twice that of the one before
    kept = set()
    for run, row, _, tensors in trained(small({"swag": method}, seeds=4, **options), tmp_path):
        folder, (group,) = prepare(small("single", seeds=[run.seed], **options), tmp_path / f"single-{run.seed}")
        kept.add(last := int(row["best_epoch"].iloc[0]))
        models = [train_plainly(folder, group.runs[0], 0, epochs=last >> earlier) for earlier in range(4)]
        iterates = np.stack([torch.nn.utils.parameters_to_vector(each.parameters()).detach() for each in models])
        np.testing.assert_allclose(tensors["snapshots"], iterates, atol=1e-6)
        np.testing.assert_allclose(tensors["mean"], iterates.mean(0), atol=1e-6)
        np.testing.assert_allclose(tensors["std"], iterates.std(0, ddof=1), atol=1e-6)
    assert kept == {32, 64}


@pytest.mark.parametrize("taken", [3, 8], ids=["filling", "full"])
@torch.no_grad()
def test_swag_draws_from_half_the_covariance_and_half_its_diagonal(taken):
    torch.manual_seed(0)
    model, iterates = GaussianOfSnapshots(torch.nn.Linear(2, 1), 5, 0.5), 3 + torch.randn(taken, 3)
    for iterate in iterates:
        torch.nn.utils.vector_to_parameters(iterate, model.parameters())
        model.take()
    draws = torch.vmap(lambda _: model.draw(), randomness="different")(torch.empty(100_000))
    covariance = iterates[-5:].T.cov()
    torch.testing.assert_close(draws.mean(0), iterates[-5:].mean(0), atol=0.02, rtol=0)
    torch.testing.assert_close(draws.T.cov(), (covariance + covariance.diag().diag()) / 2, atol=0.02, rtol=0.02)


def test_swag_never_keeps_weights_from_before_it_has_its_snapshots(tmp_path):
    sweep = small("swag", seeds=8, epochs=100, evaluations=100, lr=1e-9, patience=1)  # no later epoch is much better
    for _, row, _, tensors in trained(sweep, tmp_path):
        assert row["best_epoch"].iloc[0] >= 5
        assert tensors["count"] == 20


def test_the_plain_networks_defaults_come_near_the_optimum_on_a_smooth_table(tmp_path):
    data = table(tmp_path, rows=1400) | {"test": 1000 / 1400}
    runs = train({"data": data, "model": {"kind": "mlp"}, "methods": ["laplace", "swag", "sghmc"]}, tmp_path / "out")
    assert (runs["nll"] < np.log(0.3 * np.sqrt(2 * np.pi * np.e)) + 0.3).all()
    assert runs["coverage_95"].between(0.88, 0.99).all()


@pytest.mark.parametrize(("method", "head"), [("laplace", "mixture"), ("laplace", "quantile"), ("sghmc", "quantile")])
def test_a_head_that_the_method_cannot_use_is_refused(method, head):
    with pytest.raises(InputError, match=rf"{method}\.head: '{head}' is not valid"):
        load_sweep(small({method: {"head": head}}))


@pytest.mark.parametrize(("method", "head"), [("swag", "mixture"), ("swag", "quantile"), ("sghmc", "mixture")])
def test_the_other_heads_work(method, head, tmp_path):
    sweep = small({method: {"head": head}}, seeds=1, epochs=20) | {"data": table(tmp_path, 1000) | {"test": 0.5}}
    (run,) = train(sweep, tmp_path / "out").itertuples()
    assert run.nll < 0.7 and 0.88 < run.coverage_95 < 0.995 and run.epistemic_var > 0
