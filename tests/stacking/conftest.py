import pytest

from uqjobs.stacking import compiler


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """The C++ of each library that the test builds. The cache starts empty, or none might be built."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    built, join = [], compiler.library_source
    monkeypatch.setattr(compiler, "library_source", lambda kernels: built.append(join(kernels)) or built[-1])
    return built
