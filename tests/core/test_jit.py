import os
import subprocess
import sys

import pytest

KERNEL = """
from spantag_core.jit import kernel
from values import VALUE

@kernel
def value():
    return VALUE

print(value(), sum(value.stats.cache_hits.values()))
"""


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "NUMBA_CACHE_DIR"])
def test_kernels_are_cached_away_from_their_source_until_any_file_changes(variable, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    (source / "main.py").write_text(KERNEL)
    environment = os.environ | {"NUMBA_CACHE_DIR": "", variable: str(tmp_path / "cache")}

    def value_and_hits(value):
        (source / "values.py").write_text(f"VALUE = {value}")
        return subprocess.check_output([sys.executable, "-B", source / "main.py"], env=environment).split()

    assert value_and_hits(1) == [b"1", b"0"]
    assert value_and_hits(1) == [b"1", b"1"]
    assert value_and_hits(2) == [b"2", b"0"]
    assert sorted(path.name for path in source.iterdir()) == ["main.py", "values.py"]
