import os
import resource
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing

import numpy as np
import pytest
import torch

import rulnb
from rulnb.tools import cache as caching
from rulnb.tools.cache import Cache
from rulnb.tools.parallel import resumable
from rulnb.tools.training import Schedule, train

ENTRIES = {f"key {k}": bytes([k]) * 300 for k in range(30)}


def flipped(content, position, bits=0xFF):
    damaged = bytearray(content)
    damaged[position] ^= bits
    return bytes(damaged)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damage_anywhere_gives_no_wrong_entry_and_heals(tmp_path):
    cache = Cache(tmp_path / "cache.sqlite", "entries")
    cache.put(ENTRIES)
    sound = cache.path.read_bytes()
    rng = np.random.default_rng(0)
    header_and_schema = [*range(108), *range(4000, 4116)]
    positions = [*header_and_schema, *rng.integers(len(sound), size=100)]
    damaged = [flipped(sound, position, int(rng.integers(1, 256))) for position in positions]
    truncated = [sound[:length] for length in (0, 50, 4096, len(sound) - 1)]
    for content in damaged + truncated:
        cache.path.write_bytes(content)
        for _ in range(3):  # a run that finds the damage, one that fills the new file, and one that gains by it
            found = cache.get(list(ENTRIES))
            assert found.items() <= ENTRIES.items()
            cache.put({key: value for key, value in ENTRIES.items() if key not in found})
        assert found == ENTRIES


def test_a_damaged_entry_does_not_come_back_as_features(tmp_path, monkeypatch):
    monkeypatch.setenv("RULNB_CACHE", str(tmp_path))
    (run,) = rulnb.simulate(1, snapshots=8, samples=256)
    right = rulnb.extract_features(run)
    stored = tmp_path / "features.sqlite"
    content = stored.read_bytes()
    stored.write_bytes(flipped(content, content.index(right.iloc[3, 0].tobytes()) + 6))
    assert rulnb.extract_features(run).equals(right)


def test_a_locked_cache_is_waited_for_once(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "_LOCK_WAIT_S", 0.01)
    cache = Cache(tmp_path / "cache.sqlite", "entries")
    cache.put(ENTRIES)
    with closing(sqlite3.connect(cache.path)) as other, pytest.warns(UserWarning, match="locked") as warned:
        other.execute("BEGIN EXCLUSIVE")
        assert cache.get(list(ENTRIES)) == {}
        cache.put({"more": b"1"})
    assert len(warned) == 1
    monkeypatch.setattr(caching, "_retry_at", {})
    assert cache.get(list(ENTRIES)) == ENTRIES


def test_a_full_disk_keeps_what_the_cache_had(tmp_path):
    cache = Cache(tmp_path / "cache.sqlite", "entries")
    cache.put({"kept": b"1"})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.warns(UserWarning, match="entries are not cached"):
            cache.put({"big": bytes(99_999)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache.get(["kept", "big"]) == {"kept": b"1"}


def test_damaged_progress_is_redone_and_then_kept(tmp_path):
    store = tmp_path / "progress.sqlite"
    store.write_bytes(b"not a database" * 100)
    with pytest.warns(UserWarning, match="was damaged"):
        assert resumable(bytes, {"fold": (3,)}, store, jobs=1) == {"fold": bytes(3)}
    assert resumable(bytes, {"fold": (4,)}, store, jobs=1) == {"fold": bytes(3)}


def trained_weight(checkpoint):
    line = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(line.weight)
    x = torch.ones(1, 1)
    train(line, lambda rng: [x], lambda x: ((line(x) - 3) ** 2).mean(), Schedule(3, 0.1), checkpoint=checkpoint)
    return line.weight.detach().numpy()


def test_a_checkpoint_that_is_damaged_or_unwritable_changes_no_weight(tmp_path):
    checkpoint = tmp_path / "state.pt"
    right = trained_weight(checkpoint)
    sound = checkpoint.read_bytes()
    for content in (flipped(sound, sound.index(right.tobytes()) + 2), sound[:100]):
        checkpoint.write_bytes(content)
        with warnings.catch_warnings(action="error"):
            assert trained_weight(checkpoint) == right
    with pytest.warns(UserWarning, match="without checkpoints"):
        assert trained_weight(checkpoint / "under a file.pt") == right


KERNEL = """
from rulnb.tools.kernels import kernel
def doubled(x):
    return 2 * x
doubled.__module__ = "rulnb.tools.kernels"
for _ in range(2):
    compiled = kernel(doubled)
    print(compiled(21), len(compiled.stats.cache_hits))
"""


def test_damaged_machine_code_is_compiled_again(tmp_path):
    (tmp_path / "program.py").write_text(KERNEL)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}

    def answers_and_hits():
        return subprocess.check_output([sys.executable, tmp_path / "program.py"], env=environment, text=True).split()

    assert answers_and_hits() == ["42", "0", "42", "1"]
    for suffix in ("nbc", "nbi"):
        (path,) = (tmp_path / "numba").rglob(f"*.{suffix}")
        path.write_bytes(flipped(path.read_bytes(), 200))
        assert answers_and_hits() == ["42", "0", "42", "1"]
