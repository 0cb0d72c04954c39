from concurrent.futures import ThreadPoolExecutor

import pytest

from uqjobs.analysis.report import write_files
from uqjobs.errors import InputError


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_our_stale_files_go_and_the_users_stay(tmp_path):
    write_files(tmp_path, {"index.html": b"old", "bands.png": b"old"})
    (tmp_path / "mine.png").write_bytes(b"mine")
    write_files(tmp_path, {"index.html": b"new"})
    (tmp_path / "bands.png").write_bytes(b"mine too")
    write_files(tmp_path, {"index.html": b"newer"})
    assert visible(tmp_path) == {"index.html": b"newer", "mine.png": b"mine", "bands.png": b"mine too"}


def test_a_file_of_the_users_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_bytes(b"my home page")
    with pytest.raises(InputError, match=r"index\.html was not written by a report"):
        write_files(tmp_path, {"summary.csv": b"", "index.html": b""})
    assert visible(tmp_path) == {"index.html": b"my home page"}


def test_the_same_holds_in_the_folder_of_tables(tmp_path):
    write_files(tmp_path, {"tables/nll.tex": b"old", "tables/crps.tex": b"old"})
    (tmp_path / "tables" / "mae.tex").write_bytes(b"mine")
    write_files(tmp_path, {"tables/nll.tex": b"new"})
    with pytest.raises(InputError, match=r"mae\.tex was not written by a report"):
        write_files(tmp_path, {"tables/mae.tex": b""})
    assert visible(tmp_path / "tables") == {"nll.tex": b"new", "mae.tex": b"mine"}


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match=r"Cannot write the report to .*out"):
        write_files(tmp_path / "out", {"index.html": b""})


def test_an_interrupted_report_is_cleared_by_the_next(tmp_path):
    with pytest.raises(TypeError):
        write_files(tmp_path, {"bands.png": b"written", "index.html": None})
    write_files(tmp_path, {"index.html": b"new"})
    assert visible(tmp_path) == {"index.html": b"new"}


def test_reports_at_once_leave_exactly_one_of_them(tmp_path):
    reports = [dict.fromkeys([f"{number}.png", "summary.csv", "index.html"], b"%d" % number) for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda files: write_files(tmp_path, files), reports))
    assert visible(tmp_path) in reports
