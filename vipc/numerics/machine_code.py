"""Compile LLVM code for this processor, keep it on disk, and load it."""

import hashlib
import json
import os
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from platformdirs import user_cache_path


@cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def vector_size() -> int:
    """How many numbers one instruction of this processor takes, or would gain from."""
    return 8 if "+avx512f" in _processor()[2] else 4


def _target(level: int = 2) -> Any:
    triple, name, features = _processor()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=level, jit=True)


@cache
def _notice() -> None:
    print("vipc: compiling on first use; later runs start at once.", file=sys.stderr)


def compiled(text: str, has_loops: bool) -> bytes:
    """Object code."""
    _notice()
    target, module = _target(), llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = options.loop_unrolling = False  # they take long, and gain nothing here
    options.loop_vectorization = options.loop_interleaving = has_loops
    builder = llvm.create_pass_builder(target, options)
    builder.getModulePassManager().run(module, builder)
    return target.emit_object(module)


class Loaded:
    """The code stays at `address` for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address = self._engine.get_function_address("run")


@cache
def _version() -> str:
    """Of all that decides what a step compiles to, beside the step's own structure."""
    digest = hashlib.sha256(repr((_processor(), llvm.llvm_version_info)).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _file(key: str) -> Path:
    folder = Path(os.environ.get("VIPC_CACHE_DIR") or user_cache_path("vipc"))
    return folder / _version() / hashlib.sha256(key.encode()).hexdigest()[:32]


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def recall(key: str) -> tuple[Any, bytes] | None:
    """What `keep` was given. A file that is missing, cut short or damaged gives None."""
    with suppress(OSError):
        stored = _file(key).read_bytes()
        checksum, contents = stored[:32], stored[32:]
        if checksum == _checksum(key, contents):
            description, _, code = contents.partition(b"\n")
            return json.loads(description), code
    return None


def keep(key: str, description: Any, code: bytes) -> None:
    """A file appears whole or not at all. Where nothing can be written, each process compiles for itself."""
    path, contents = _file(key), json.dumps(description).encode() + b"\n" + code
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            Path(folder, "code").write_bytes(_checksum(key, contents) + contents)
            Path(folder, "code").replace(path)
