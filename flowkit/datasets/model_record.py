"""The file in a prediction directory that records the model and its runtimes. Reading it never imports code."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from flowkit.datasets.index import Index
from flowkit.errors import handle_read_errors
from flowkit.io.files import AnyPath, expand_path, hash_file
from flowkit.io.output import RECORD, read_record
from flowkit.options import ModelOptions


class PairRecord(msgspec.Struct):
    """How one pair was predicted."""

    input_hash: float
    """A hash of the files of all frames that the prediction depends on."""
    suffixes: list[str]
    """The suffixes of its files, such as ``.flo``."""
    runtime_ms: float | None
    """None if the call for this pair was the warm-up."""
    setup: str
    """The device, the batch size and the number of workers, on which the runtime depends."""


class ModelRecord(msgspec.Struct):
    """The model that predicted one split. An empty string or None means that the value is unknown."""

    options: ModelOptions
    source_sha256: str = ""
    checkpoint_sha256: str = ""
    git_commit: str = ""
    versions: str = ""
    parameter_count: int | None = None
    peak_memory_bytes: int | None = None
    is_reusable: bool = True
    """Whether the model's hash covers all files that it was seen to read."""
    pairs: dict[str, PairRecord] = {}

    def summarize(self) -> dict[str, object]:
        """Return the known fields as one flat mapping, with the pairs reduced to their setups."""
        fields = msgspec.to_builtins(self)
        del fields["pairs"], fields["is_reusable"]
        fields["setup"] = "; ".join(sorted({pair.setup for pair in self.pairs.values()}))
        return fields.pop("options") | {name: value for name, value in fields.items() if value}

    def get_runtimes(self, pair_ids: Iterable[str]) -> list[float | None]:
        """Return the runtime of each pair in ms, or None where it was not measured."""
        return [self.pairs[pair].runtime_ms if pair in self.pairs else None for pair in pair_ids]


def get_model_record_name(index: Index) -> str:
    """Return the name of the record's file for the split of ``index``."""
    return f"{index.manifest.name}-{index.split}.model.json".replace("/", "-")


def read_model_record(directory: AnyPath, index: Index, flow_paths: Iterable[str] = ()) -> ModelRecord | None:
    """Read the record of the split of ``index`` in ``directory``.

    Return None if there is none, or if the newest of ``flow_paths`` is not a file that the model wrote.
    """
    path = expand_path(directory) / get_model_record_name(index)
    if not path.is_file():
        return None
    if newest := max(filter(os.path.isfile, flow_paths), key=os.path.getmtime, default=None):
        entry = read_record(path.with_name(RECORD)).get(Path(os.path.relpath(newest, path.parent)).as_posix())
        if not (entry and entry.sha256 == hash_file(newest)):
            return None
    with handle_read_errors(path, "a model record"):
        return msgspec.json.decode(path.read_bytes(), type=ModelRecord)
