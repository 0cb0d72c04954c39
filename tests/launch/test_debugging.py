import pytest

import uqjobs
from tests.launch.harness import command, write_yaml
from tests.training.harness import small, train

METHOD = """
from uqjobs.methods.single import Single

class Mine(Single):
    def loss(self, model, batch):
        {line}
        return super().loss(model, batch)
"""


def sweep_with(line, tmp_path, **training):
    (tmp_path / "mine.py").write_text(METHOD.format(line=line))
    methods = {"dropout": {}, "mine": {"method": f"{tmp_path / 'mine.py'}:Mine"}}
    return small(methods, epochs=2, **training)


def test_print_and_breakpoint_see_every_step_of_the_run_that_a_sweep_would_train(tmp_path):
    sweep = sweep_with("print('progress', float(batch.progress)); batch.progress == 0.5 and breakpoint()", tmp_path)
    path = write_yaml(tmp_path / "sweep.yaml", sweep)
    ran = command("run", path, "--debug", "--out", tmp_path / "out", input="p batch.x.shape\nc\n")
    assert ran.returncode == 0, ran.stderr
    steps = [float(line.split()[-1]) for line in ran.stdout.splitlines() if "progress 0" in line]
    # Each of the two evaluations asks for the loss once more, for the curve.
    assert steps == pytest.approx([step / 6 for step in (0, 1, 2, 2, 3, 4, 5, 5)])
    assert f"> {tmp_path / 'mine.py'}(" in ran.stdout
    assert "torch.Size([32, 2])" in ran.stdout
    assert not (tmp_path / "out" / "sweep.json").exists()
    (debugged,) = uqjobs.load_runs(tmp_path / "out" / "debug").itertuples()
    usual = train(small("single", seeds=1, epochs=2), tmp_path / "usual")
    assert debugged.val_nll == pytest.approx(usual["val_nll"].item(), rel=1e-4)


def test_an_exception_comes_through_with_the_users_frame(tmp_path):
    with pytest.raises(ZeroDivisionError) as caught:
        uqjobs.run(sweep_with("1 / 0", tmp_path), out=tmp_path / "out", debug=True)
    assert caught.traceback[-1].path == tmp_path / "mine.py"


def test_a_sweep_in_which_every_run_diverges_does_not_exit_0(tmp_path):
    path = write_yaml(tmp_path / "sweep.yaml", small("single", epochs=2, lr=1e30))
    ran = command("run", path, "--out", tmp_path / "out", "--no-report")
    assert ran.returncode == 1
    assert "Nothing was scored" in ran.stdout
    assert not uqjobs.run(path, out=tmp_path / "out", report=False).ok
