"""The cache of compiled programs: whatever happens to it costs time, and nothing else."""

import logging
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import uqjobs
from tests.launch.harness import assert_same_results, command, write_yaml
from tests.training.harness import SOAK
from uqjobs.stacking import cache_keys, compile_cache, compiler
from uqjobs.stacking.tracing import trace


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with her own home and temporary folders, and the place of her cache."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home" / ".cache" / "uqjobs" / "compiled"


def test_entries_are_private_and_outlive_the_temporary_folder(home, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "tmp" / "torchinductor_ada"))  # as torch sets it
    compile_cache.write("key", b"program")
    shutil.rmtree(tmp_path / "tmp")
    assert compile_cache.read("key") == b"program"
    assert home.stat().st_mode & 0o077 == 0


def test_the_users_own_choice_of_folder_is_taken(home, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "scratch"))
    compile_cache.write("key", b"program")
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("key")] == ["scratch"]


def test_any_damage_counts_as_absence(home):
    compile_cache.write("key", b"program")
    whole = (home / "key").read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*(whole[:length] for length in range(len(whole))), *flipped, bytes(len(whole)), whole * 2]:
        (home / "key").write_bytes(damaged)
        assert compile_cache.read("key") is None
    (home / "other").write_bytes(whole)
    assert compile_cache.read("other") is None


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_another_users_entry_is_not_run(home):
    compile_cache.write("key", b"program")
    os.chown(home / "key", 12345, 12345)
    assert compile_cache.read("key") is None


def test_the_temporary_folder_serves_where_home_cannot_be_written(home, tmp_path, caplog):
    (tmp_path / "home").touch()  # permissions would not stop root
    with caplog.at_level(logging.INFO, "uqjobs"):
        compile_cache.write("key", b"program")
    assert compile_cache.read("key") == b"program"
    assert str(home) in caplog.text


def test_a_full_disk_leaves_no_part_of_an_entry(home, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        compile_cache.write("key", bytes(2**21))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_least_recently_used_make_room(home, monkeypatch):
    monkeypatch.setattr(compile_cache, "MOST_BYTES", 3500)
    for age, key in enumerate("abc"):
        compile_cache.write(key, bytes(1000))
        os.utime(home / key, (age, age))
    compile_cache.read("a")
    compile_cache.write("d", bytes(1000))
    assert sorted(path.name for path in home.iterdir()) == ["a", "c", "d"]


def test_readers_see_an_entry_whole_or_not_at_all_while_others_write_and_evict(home, monkeypatch):
    monkeypatch.setattr(compile_cache, "MOST_BYTES", 250_000)

    def use(number):
        compile_cache.write(key := str(number % 5), key.encode() * 100_000)
        return compile_cache.read(key) in (None, key.encode() * 100_000)

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(use, range(60)))


def test_only_scratch_folders_that_are_long_abandoned_are_removed(home, tmp_path):
    with compile_cache.scratch_folder() as old, compile_cache.scratch_folder() as new:
        os.utime(old, (0, 0))
        compile_cache.remove_abandoned(tmp_path / "tmp")
        assert [str(path) for path in (tmp_path / "tmp").iterdir()] == [new]


def program(gain=2.0, rows=24):
    """A graph with a constant and two kernels around a product, and its arguments."""
    gains = torch.full((32,), gain)
    example = [torch.linspace(-1, 1, 2 * size * 32).view(2, size, 32) for size in (rows, 32)]
    return trace(lambda x, weight: [torch.bmm(x.tanh() * gains, weight).relu()], example), example


def test_a_key_tells_apart_all_that_changes_a_program_or_where_it_runs(tmp_path, monkeypatch):
    keys = [cache_keys.key_of(*each) for each in (program(), program(gain=3.0), program(rows=25))]
    graph, (x, weight) = program()
    assert cache_keys.key_of(graph, [x + 1, weight]) == keys[0]
    keys.append(cache_keys.key_of(graph, [x, weight.mT]))

    def key_after(change, *arguments):
        change(*arguments)
        cache_keys._software.cache_clear()
        cache_keys._hardware.cache_clear()
        return cache_keys.key_of(*program())

    def on(name, text):
        (tmp_path / name).write_text(text)
        return key_after(monkeypatch.setattr, cache_keys, "CPU_INFO", tmp_path / name)

    keys.append(on("old", "cpu MHz\t: 2100\nflags\t: avx2\n"))
    assert on("same", "cpu MHz\t: 3700\nflags\t: avx2\n") == keys[-1]
    keys.append(on("new", "cpu MHz\t: 2100\nflags\t: avx2 avx512f\n"))
    keys.append(key_after(monkeypatch.setattr, torch, "__version__", "2.99"))
    keys.append(key_after(monkeypatch.setenv, "CXX", sys.executable))
    keys.append(key_after(monkeypatch.setenv, "ATEN_CPU_CAPABILITY", "avx2"))
    assert len(set(keys)) == len(keys)
    assert key_after(monkeypatch.undo) == keys[0]


@pytest.fixture
def compiled_sources(home, tmp_path, monkeypatch):
    """Gives the C++ that the compiler has been called on so far."""
    from torch._inductor import config

    (sources := tmp_path / "sources").mkdir()
    script = tmp_path / "g++"
    script.write_text(f'#!/bin/sh\nfor a; do case $a in *.cpp) cp "$a" {sources}/$$;; esac; done\nexec g++ "$@"\n')
    script.chmod(0o755)
    with config.patch({"cpp.cxx": (str(script),)}):
        yield lambda: [path.read_text() for path in sources.iterdir()]


def assert_compiles_right():
    graph, example = program()
    torch.testing.assert_close(compiler.compile_graph(*program())(*example), graph(*example))


WARM = """
import sys
from tests.stacking.test_compile_cache import assert_compiles_right
assert_compiles_right()
assert "torch._inductor.compile_fx" not in sys.modules
"""


def test_a_program_is_built_in_one_call_loaded_without_the_compiler_and_rebuilt_if_damaged(home, compiled_sources):
    assert_compiles_right()
    (source,) = compiled_sources()
    assert "namespace kernel1" in source
    assert "at::vec::Vectorized" in source or torch.backends.cpu.get_cpu_capability() == "DEFAULT"
    subprocess.run([sys.executable, "-c", WARM], check=True)
    (entry,) = home.iterdir()
    os.truncate(entry, entry.stat().st_size // 2)
    assert_compiles_right()
    assert_compiles_right()
    assert len(compiled_sources()) == 2
    assert not list(home.parents[3].glob("tmp/uqjobs-*"))


@SOAK
def test_a_library_that_does_not_load_here_is_rebuilt(home, compiled_sources):
    assert_compiles_right()
    (entry,) = home.iterdir()
    compile_cache.write(entry.name, compile_cache.read(entry.name).replace(b"libstdc++.so.6", b"libstdc++.so.9"))
    assert_compiles_right()
    assert len(compiled_sources()) == 2


@SOAK
def test_a_torch_that_generates_other_code_still_compiles_and_reuses_its_kernels(home, compiled_sources, monkeypatch):
    monkeypatch.setattr(compiler, "detach", lambda *_: pickle.dumps(lambda: None))
    assert_compiles_right()
    assert_compiles_right()
    assert len(compiled_sources()) == 1
    monkeypatch.setattr(compiler, "library_source", lambda _: "not C++")
    assert_compiles_right()
    assert len(compiled_sources()) == 1 + 1 + 2


@SOAK
def test_a_sweep_gives_the_same_results_from_a_cold_a_warm_and_a_damaged_cache(home, tmp_path):
    sweep = {"seeds": 600, "data": {"kind": "cubic"}, "model": {"hidden": [50]}, "methods": {"bayesian": {"passes": 4}}}
    sweep_file = write_yaml(tmp_path / "sweep.yaml", sweep | {"train": {"epochs": 200, "batch_size": 32}})
    for name in ("cold", "warm", "damaged"):
        for entry in home.iterdir() if name == "damaged" else ():
            os.truncate(entry, 20_000)
        assert command("run", sweep_file, "--no-report", "--out", tmp_path / name).returncode == 0
        assert set(uqjobs.load_runs(tmp_path / name)["path"]) == {"compiled"}
        assert_same_results(tmp_path / name, tmp_path / "cold")
