"""The real client in its offline mode, which writes what it would send."""

import json
import struct

import pytest
from wandb.proto import wandb_internal_pb2

import rlx
from rlx.storage import RunFolder


def records(file):
    """The file is a LevelDB log: blocks of 32 KiB, with a 7-byte header before each fragment."""
    data, at, record = file.read_bytes(), 7, b""
    while (at := at + (-at % 2**15) * (-at % 2**15 < 7)) < len(data):
        size, kind = struct.unpack_from("<4xHB", data, at)
        record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # A whole record, or its last fragment.
            yield wandb_internal_pb2.Record.FromString(record)
            record = b""


def logged(file):
    for record in records(file):
        items = record.history.item
        if items:
            yield {i.key or i.nested_key[0]: json.loads(i.value_json) for i in items}


@pytest.mark.slow
def test_a_resumed_run_continues_one_record(toy_config, tmp_path, monkeypatch):
    for name in ("CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    toy_config.wandb.project = "toys"
    for toy_config.steps in (2, 3):
        rlx.train(toy_config, tmp_path / "run")
    files = sorted((tmp_path / "run/wandb").glob("offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1
    sent = {row["step"]: row["reward"] for file in files for row in logged(file)}
    kept = {row["step"]: row["reward"] for row in RunFolder(tmp_path / "run").read_metrics()}
    assert sent == pytest.approx(kept)
    assert len(sent) == 3
