"""The on-disk tables behind the join, in RocksDB.

They are scratch: nothing is logged or synced as it is written. What lasts is a checkpoint taken
with the model's, or a changelog committed with the predictions.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import rocksdict

from streamnb.errors import StreamnbError
from streamnb.support.files import replacing, sync_folder

QUEUE, STATES, IDS, EARLY, PARTITIONS = TABLES = ("queue", "fates", "ids", "early", "lanes")

TableWrites = dict[str, dict[bytes, bytes | None]]  # New values by table. None deletes.

_MEMORY = 32 * 2**20  # Each write buffer has this many bytes, and the read cache twice as many.


@contextmanager
def _named_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error) is not Exception:  # rocksdict raises nothing more particular.
            raise
        raise StreamnbError(f"the store of waiting messages, {folder}: {error}") from error


def _options(table: str, cache: rocksdict.Cache) -> rocksdict.Options:
    options, blocks = rocksdict.Options(raw_mode=True), rocksdict.BlockBasedOptions()
    blocks.set_block_cache(cache)
    if table != QUEUE:
        blocks.set_bloom_filter(10, False)
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    blocks.set_partition_filters(True)
    options.set_block_based_table_factory(blocks)
    options.create_if_missing(True)
    options.create_missing_column_families(True)
    options.set_write_buffer_size(_MEMORY)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(2**20)
    return options


class WaitingStore:
    """The join's tables in a scratch folder. If it is to `share` them, it logs every change."""

    def __init__(self, folder: Path, share: bool) -> None:
        self._folder, self._share = folder, share
        self._log: list[tuple[int, bytes]] = []
        self.reloaded = True  # Set when the tables change other than through `write`.
        shutil.rmtree(folder, ignore_errors=True)
        self._open()

    def _open(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        cache = rocksdict.Cache(2 * _MEMORY)
        families = {table: _options(table, cache) for table in TABLES}
        with _named_errors(self._folder):
            self._db = rocksdict.Rdict(str(self._folder), _options(QUEUE, cache), families)
        self._tables: dict[str, Any] = {name: self._db.get_column_family(name) for name in TABLES}
        self._handles = {name: self._db.get_column_family_handle(name) for name in TABLES}
        self._unlogged = rocksdict.WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[method-assign,assignment]
        self.reloaded = True

    def get(self, table: str, keys: list[bytes]) -> list[bytes | None]:
        with _named_errors(self._folder):
            return self._tables[table].get(keys) if keys else []

    def items(self, table: str, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        with _named_errors(self._folder):
            yield from self._tables[table].items(from_key=start)

    def write(self, by_partition: dict[int, TableWrites]) -> None:
        for partition, changes in by_partition.items():
            self._write(changes)
            if self._share:
                self._log.append((partition, msgspec.msgpack.encode(changes)))

    def _write(self, changes: TableWrites) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for table, values in changes.items():
            batch.set_default_column_family(self._handles[table])
            for key, value in values.items():
                if value is None:
                    batch.delete(key)
                else:
                    batch.put(key, value)
        with _named_errors(self._folder):
            self._db.write(batch, self._unlogged)

    def take_changes(self) -> list[tuple[int, bytes]]:
        """Return the encoded changes since the last call, each with its partition."""
        log, self._log = self._log, []
        return log

    def apply(self, change: bytes) -> None:
        """Repeat a change that `take_changes` returned, here or in another worker."""
        self._write(msgspec.msgpack.decode(change))
        self.reloaded = True

    def checkpoint(self, folder: Path) -> None:
        """Make `folder` a durable copy. It shares files with the store, so it costs little."""
        shutil.rmtree(folder, ignore_errors=True)
        with _named_errors(self._folder):
            rocksdict.Checkpoint(self._db).create_checkpoint(str(folder))

    def restore(self, folder: Path) -> None:
        self.close()
        copy_store(folder, self._folder)
        self._open()

    def close(self) -> None:
        """Let go of the store and delete it."""
        if self._tables:
            self._tables.clear()
            self._handles.clear()
            self._db.cancel_all_background(True)
            del self._db
            shutil.rmtree(self._folder, ignore_errors=True)


def copy_store(source: Path, target: Path) -> None:
    """Make a new folder a durable copy of a checkpoint of the store."""
    target.mkdir()
    for file in source.iterdir():
        if file.suffix == ".sst":  # Only table files are never written again.
            os.link(file, target / file.name)
        else:
            with replacing(target / file.name) as copy:
                copy.write(file.read_bytes())
    sync_folder(target)
    sync_folder(target.parent)
