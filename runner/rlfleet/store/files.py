"""Checked files, and the data formats in which they are kept."""

import hashlib
import io
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rlfleet.errors import DamagedError
from rlfleet.hashing import sha256
from rlfleet.store.backend import Backend
from rlfleet.store.records import File

if TYPE_CHECKING:
    from rlfleet.state import State


def write_file(backend: Backend, key: str, data: bytes) -> File:
    backend.put(key, data)
    return File(key=key, sha256=sha256(data), size=len(data))


def read_file(backend: Backend, file: File) -> bytes:
    data = backend.get(file.key)
    if data is None:
        raise DamagedError(f"{backend.url}/{file.key} is missing.")
    if sha256(data) != file.sha256:
        raise DamagedError(f"{backend.url}/{file.key} does not match its checksum.")
    return data


def encode_arrays(arrays: "State") -> bytes:
    import numpy as np
    from safetensors.numpy import save

    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def decode_arrays(data: bytes) -> "State":
    from safetensors.numpy import load

    return dict(sorted(load(data).items()))


def weights_sha256(weights: "State") -> str:
    """A sum of the parameter values alone, which no file format affects."""
    digest = hashlib.sha256()
    for name, array in sorted(weights.items()):
        digest.update(f"{name}:{array.dtype}:{array.shape}:".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def encode_columns(columns: Mapping[str, Any]) -> bytes:
    import pyarrow
    import pyarrow.parquet

    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(dict(columns)), buffer, compression="zstd")
    return buffer.getvalue()


def decode_columns(data: bytes) -> dict[str, list[Any]]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
    return dict(table.to_pydict())
