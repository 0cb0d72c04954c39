import errno
import os
from pathlib import Path

import pytest

from uqjobs.files import if_present

STALE = OSError(errno.ESTALE, os.strerror(errno.ESTALE))
STALE_IN_RUST = OSError(f"{STALE.strerror} (os error {errno.ESTALE})")


def reader_that_first_raises(*errors):
    errors = list(errors)

    def read(path):
        if errors:
            raise errors.pop()
        return path.read_text()

    return read


@pytest.mark.parametrize("stale", [STALE, STALE_IN_RUST])
def test_a_stale_handle_means_that_the_file_was_replaced_or_deleted(tmp_path, stale):
    (tmp_path / "replaced").write_text("new")
    assert if_present(reader_that_first_raises(stale), tmp_path / "replaced") == "new"
    assert if_present(reader_that_first_raises(stale), tmp_path / "deleted") is None
    assert if_present(reader_that_first_raises(*[stale] * 100), tmp_path / "replaced") is None


def test_other_faults_are_raised(tmp_path):
    with pytest.raises(IsADirectoryError):
        if_present(Path.read_text, tmp_path)
