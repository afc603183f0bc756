import pytest

from tinygrad_gd.common import cores
from tinygrad_gd.common.machine import Target
from tinygrad_gd.compiler.cpu import backends, tiling
from tinygrad_gd.compiler.passes import fusion, partition, products, schedule


@pytest.fixture
def small_limits(monkeypatch):
    """Have the passes treat small arrays as they do large ones."""
    monkeypatch.setattr(backends, "_plans", {})
    monkeypatch.setattr(cores, "_threads", 8)
    monkeypatch.setattr(schedule, "_LEAST_REPEATED", 0)
    monkeypatch.setattr(Target, "tile_bytes", 64)
    monkeypatch.setattr(partition, "_CACHED_ROWS_BYTES", 256)
    monkeypatch.setattr(partition, "_LEAST_ROWS", 2)
    monkeypatch.setattr(fusion, "LARGE_PRODUCT", 300)
    monkeypatch.setattr(tiling, "_LEAST_AWAITED", 0)
    monkeypatch.setattr(tiling, "_LEAST_STREAM", 0)
    monkeypatch.setattr(tiling, "_LEAST_SCATTERED", 8)
    monkeypatch.setattr(tiling, "_AHEAD", 4)
    monkeypatch.setattr(tiling, "_MOST_CACHED_WEIGHTS", 2000)
    for name, value in {"_LEAST_COST": 200, "_CHUNK_COST": 500, "_LONGEST_SUM": 40}.items():
        monkeypatch.setattr(partition, name, value)
    for name, value in {
        "_SHORT_SUM": 1,
        "_FAR_BYTES": 64,
        "_LEAST_BUSY": 16,
        "_WAY_BYTES": 256,
        "_UNCACHED_BYTES": 4000,
        "_LEAST_PANELLED_BYTES": 0,
        "_LEAST_PANEL_REUSE": 2,
        "LARGE_PRODUCT": 2000,
    }.items():
        monkeypatch.setattr(products, name, value)
