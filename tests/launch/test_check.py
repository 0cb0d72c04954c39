import os

import pytest

from tests.launch.harness import command
from tests.pretend_gpu.environment import PRETEND_ONLY, pretending
from tests.training.harness import METHODS, SOAK


def check(tmp_path, *arguments, environment=None):
    """The exit status, and for each subject whether it passed and what was said."""
    done = command("check", "--method", "single", *arguments, cwd=tmp_path, env=os.environ | (environment or {}))
    assert "Traceback" not in done.stderr
    lines = [line.split(maxsplit=2) for line in done.stdout.splitlines()]
    return done.returncode, {subject: (mark == "ok", text) for mark, subject, text in lines}


@pytest.mark.slow
def test_a_missing_compiler_is_named_with_its_remedy_and_the_rest_is_still_tried(tmp_path):
    status, found = check(
        tmp_path,
        "--device=cpu",
        "--method=linear",
        environment={"CXX": "absent++", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)},
    )
    assert status == 1
    assert {subject for subject, (ok, _) in found.items() if not ok} == {"compiler", "compiled"}
    assert "name it in CXX" in found["compiler"][1]
    assert "go on more slowly" in found["compiled"][1]
    assert found["estimators"] == (True, "Fitting on the CPU works for linear.")
    assert "runs a second" in found["speed"][1]
    assert len(list(tmp_path.glob("results/check-*"))) == 1


@SOAK
def test_every_method_passes_here_and_nothing_is_left_behind(tmp_path):
    done = command("check", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert f"All {len(METHODS)} methods agree" in done.stdout
    assert not list((tmp_path / "results").iterdir())


def test_an_unknown_method_is_bad_input(tmp_path):
    done = command("check", "--method", "dropuot", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "Did you mean 'dropout'?" in done.stderr


@pytest.mark.cuda
@PRETEND_ONLY
def test_a_gpu_that_cannot_be_used_fails_the_check(tmp_path):
    status, found = check(tmp_path, "--device", "cuda", environment=pretending(fault="old GPU", gpus=1))
    assert (status, found["GPU"][0]) == (1, False)
    assert "CUDA 12.6" in found["GPU"][1]
