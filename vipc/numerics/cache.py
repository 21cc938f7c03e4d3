"""Numba's disk cache, made safe for processes that compile at once or are killed while they do."""

import hashlib
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


class SafeCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _IndexPerSignature(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )


class _IndexPerSignature:
    """In one index for all signatures, two processes can give the same number to different machine code."""

    def __init__(self, folder: str, name: str, stamp: Any) -> None:
        self._folder, self._name, self._stamp = folder, name, stamp

    def _index(self, key: Any) -> IndexDataCacheFile:
        name = f"{self._name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
        return IndexDataCacheFile(self._folder, name, self._stamp)

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # whatever is wrong with the file, compiling again replaces it
            return self._index(key).load(key)
        return None

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next process its time
            index = self._index(key)
            index.flush()
            index.save(key, data)
