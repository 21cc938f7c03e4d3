import numba
from vipc.numerics.cache import SafeCache


def halve(x):
    return x / 2


def cached():
    """As a new process would have it."""
    compiled = numba.njit(halve)
    compiled._cache = SafeCache(halve)
    return compiled


def test_signatures_share_no_file_and_a_broken_one_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert (cached()(1), cached()(1j)) == (0.5, 0.5j)
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
    for pattern in ("*.nbi", "*.nbc"):
        for path in tmp_path.rglob(pattern):
            path.write_bytes(b"")
        first, second = cached(), cached()
        assert first(1) == second(1) == 0.5
        assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)
