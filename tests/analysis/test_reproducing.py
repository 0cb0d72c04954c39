"""The page's sweep and commands give the same runs again, and give nothing private away."""

import base64
import html
import io
import re
import shlex
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest

from uqjobs.analysis import analyse
from uqjobs.analysis.text.documents import render_documents
from uqjobs.analysis.text.private import Private
from uqjobs.analysis.text.reproducing import reproduction
from uqjobs.folder import Folder
from uqjobs.store.failures import Failure, record_failure
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import read_manifest, write_manifest

SWEEP = """\
# Ann's password is swordfish
data:
  kind: table  # ask Bob
  path: {path}
  target: "power"
seeds: 5
methods: {{"Über #1": {{method: dropout}}, ensemble: }}
"""


def stored(folder, source, *overrides):
    write_manifest(Folder(folder), load_sweep(source, overrides).sweep)
    return folder


def page_of(folders, **options):
    return render_documents(analyse(folders, where=options.get("where")), [], options)["index.html"]


def downloads(page):
    links = re.findall('download="(.*?)" href="data:.*?base64,(.*?)"', page)
    return {html.unescape(name): base64.b64decode(content) for name, content in links}


def commands(page):
    return list(map(shlex.split, html.unescape(re.search('(?s)id="commands">\n(.*?)</pre>', page)[1]).splitlines()))


def everything_in(page):
    files = downloads(page)
    archive = ZipFile(io.BytesIO(files.pop("tables.zip")))
    return page + b"".join([*files.values(), *map(archive.read, archive.namelist())]).decode()


def run_ids(sweep):
    return [(run.setting.dataset, run.setting.label, run.run_id) for run in sweep.runs()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_colleague_gets_the_same_runs_from_the_page(table, tmp_path, monkeypatch, encoding):
    (tmp_path / "mine.yaml").write_text(SWEEP.format(path=table["path"]), encoding, newline="\r\n")
    folder = stored(tmp_path / "out", tmp_path / "mine.yaml", "seeds=2", "train.lr={grid: [0.1, 1e-2]}")
    page = page_of(folder, where={"train.lr": "0.1"}, seed=1)
    assert not re.search(f"swordfish|Bob|{tmp_path}|{Path(table['path']).parent}", everything_in(page))
    expected = SWEEP.format(path="plant.csv").replace("  # ask Bob", "").splitlines()[1:]
    assert downloads(page)["mine.yaml"].decode().splitlines() == expected

    (tmp_path / "colleague").mkdir()
    monkeypatch.chdir(tmp_path / "colleague")
    shutil.copy(table["path"], ".")
    Path("mine.yaml").write_bytes(downloads(page)["mine.yaml"])
    run, report = commands(page)
    assert run[:2] == ["uqjobs", "run"] and run_ids(load_sweep(run[2], run[3:]).sweep) == run_ids(
        read_manifest(Folder(folder))
    )
    assert report == ["uqjobs", "report", "results/mine", "--seed", "1", "--where", "train.lr=0.1"]


def test_a_mapping_and_a_preset_in_two_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mapping = {"data": {"kind": "cubic", "name": "1e3"}, "methods": {"no": {"method": "dropout"}}}
    folders = [stored(tmp_path / "a" / "out", mapping), stored(tmp_path / "b" / "out", "cubic", "seeds=1")]
    page = page_of(folders, where={"method": ["no", "ensemble"]})
    Path("sweep.yaml").write_bytes(downloads(page)["sweep.yaml"])
    *runs, report = commands(page)
    for (_, _, source, *overrides, _, out), folder in zip(runs, folders, strict=True):
        assert run_ids(read_manifest(Folder(stored(Path(out), source, *overrides)))) == run_ids(
            read_manifest(Folder(folder))
        )
    assert report[:2] == ["python", "-c"]
    exec(report[2])
    assert commands(Path("results/out/report/index.html").read_text()) == commands(page)


def test_the_reports_own_metrics_are_in_its_command(results):
    planned = analyse(results(seeds=1, methods=["dropout"])).planned
    private, by_file = (
        Private(planned.sweeps, planned.folders),
        {"function": "/home/my files/s.py:f", "better": "higher"},
    )
    assert (
        reproduction(planned, {"metrics": {"gain": by_file}}, private)
        .commands[-1]
        .endswith("--metric gain=s.py:f,higher")
    )
    assert '"function": len, ' in reproduction(planned, {"metrics": [len]}, private).commands[-1]


def test_a_folder_from_before_sweeps_were_kept_says_so():
    page = page_of(Path(__file__).parents[1] / "store" / "released" / "format-2" / "results")
    assert "did not keep the sweep as written" in page and commands(page) == [["uqjobs", "report", "results/results"]]


def test_nothing_private_is_in_the_page_or_its_downloads(tmp_path):
    code = tmp_path / "ann" / "my code.py"
    code.parent.mkdir()
    code.write_text(
        "import numpy as np, pandas as pd\n"
        "def rows(**given): return pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=['x', 'y'])\n"
    )
    data = {"kind": "loader", "loader": f"{code}:rows", "query": "select salary", "db": {"user": "annie"}, "rows": 60}
    methods = {
        "remote": {
            "estimator": "sklearn.linear_model:Ridge",
            "apiKey": "sk-123456",
            "at": "https://a:b@c/d",
            "pin": 987654,
        }
    }
    folder = stored(tmp_path / "out", {"data": data, "methods": methods}, "data.login=hunter2", "data.0.pin=4321")
    message = f"OSError: no {tmp_path}/cache/file.bin for sk-123456 at postgres://annie:pw@db/x."
    ids = [run.run_id for run in read_manifest(Folder(folder)).runs()]
    record_failure(Folder(folder), Failure(run_ids=ids, cause="exception", message=message), "trace")
    text = everything_in(page := page_of(folder))
    assert not re.findall(f"{tmp_path}|ann/|salary|annie|sk-123456|a:b@c|hunter2|=4321|987654 |987654,|987654\\.", text)
    assert "OSError: no file.bin for HIDDEN at HIDDEN." in page and "out/failures/" in page
    assert "my code.py:rows" in text and "rows: 60" in text


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("name: 'a # b' # c\n# d\nseeds: 1 #e", "name: 'a # b'\nseeds: 1"),
        ("name: &a ann\ndata: {user: *a, target: y}", "name: &a HIDDEN\ndata: {user: *a, target: y}"),
        ("data:\n- <<: {site: {grid: [x, 2]}}", "data:\n- <<: {site: {grid: [HIDDEN, 2]}}"),
        ("data:\n  sql: | # c\n    select\n  test: 0.2", "data:\n  sql: HIDDEN\n  test: 0.2"),
        ("name: > # c\n  é # kept\nmodel: {token: é}", "name: >\n  é # kept\nmodel: {token: HIDDEN}"),
        ("---\na: &x 1\nb: &x two\nmodel: {pwd: *x}\n---\n", "---\na: &x 1\nb: &x HIDDEN\nmodel: {pwd: *x}\n---\n"),
        ("data: {tests: {w: /a/b/w.csv}, by: {compare: [c]}}", "data: {tests: {w: w.csv}, by: {compare: [c]}}"),
        ("methods: {key: {passes: 9, n_tokens: 8}}", "methods: {key: {passes: 9, n_tokens: 8}}"),
    ],
)
def test_only_what_is_private_changes(written, shown):
    assert Private([], [Path("/results")]).sweep(written) == shown


def test_paths_keep_enough_folders_to_stay_apart(table, tmp_path):
    paths = [tmp_path / name / "plant.csv" for name in ("old", "new")]
    for path in paths:
        path.parent.mkdir()
        shutil.copy(table["path"], path)
    data = [table | {"path": str(path), "name": path.parent.name} for path in paths]
    text = downloads(page_of(stored(tmp_path / "out", {"data": data, "methods": "linear"})))["sweep.yaml"].decode()
    assert re.findall(r"path: ([\w/.]+)", text) == ["old/plant.csv", "new/plant.csv"]
