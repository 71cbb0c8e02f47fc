"""Hugging Face and TFDS data sets, built here with every network look-up turned off."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlx import data
from rlx.errors import InputError

SPLITS = {
    split: [{"question": f"{split} café {n}?", "answer": f"So.\n#### 00{n}"} for n in range(3)]
    for split in ("train", "test")
}


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    library = pytest.importorskip("datasets")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(library.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(library.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(library.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return library


@pytest.fixture
def tfds(tmp_path, monkeypatch):
    library = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    return library


def test_saved_hugging_face_folders(datasets, tmp_path):
    splits = {name: datasets.Dataset.from_list(rows) for name, rows in SPLITS.items()}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "all")
    assert list(data.read(f"{tmp_path}/all")) == SPLITS["train"]
    for location in (f"{tmp_path}/all@test", f"hf:{tmp_path}/all@test", f"{tmp_path}/all/test"):
        assert list(data.read(location)) == SPLITS["test"]
    with pytest.raises(InputError, match="saved without splits"):
        data.read(f"{tmp_path}/all/test@train")


def test_a_hugging_face_repository_with_configs(datasets, tmp_path):
    repository, configs = tmp_path / "sums", []
    for config, count in (("main", 3), ("short", 1)):
        (repository / config).mkdir(parents=True)
        files = [{"split": split, "path": f"{config}/{split}.parquet"} for split in SPLITS]
        configs.append({"config_name": config, "data_files": files})
        for file in files:
            rows = SPLITS[file["split"]][:count]
            pq.write_table(pa.Table.from_pylist(rows), repository / file["path"])
    (repository / "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")

    assert list(data.read(f"hf:{repository}:main")) == SPLITS["train"]
    rows = data.load(f"hf:{repository}:short", split="test")
    assert [row["prompt"] for row in rows] == ["test café 0?"]
    assert data.locate(rows, 0) == f"hf:{repository}:short@test, row 1"
    with pytest.raises(InputError, match=r"'main', 'short'"):
        data.read(f"hf:{repository}")
    with pytest.raises(InputError, match=r"no split 'tset'. Did you mean 'test'"):
        data.read(f"hf:{repository}:main@tset")


def test_a_hub_that_is_out_of_reach_is_one_message(datasets):
    with pytest.raises(InputError, match=r"hf:owner/sums cannot be loaded: .*Offline"):
        data.read("hf:owner/sums")


def test_tfds_gsm8k_needs_no_tensorflow(tfds, tmp_path, monkeypatch):
    """TFDS's own builder runs; local files stand in for its download."""
    files = {split: tmp_path / f"{split}.jsonl" for split in SPLITS}
    for split, file in files.items():
        file.write_text("\n".join(map(json.dumps, SPLITS[split])))
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: files)

    rows = sorted(data.load("tfds:gsm8k@test"), key=lambda row: row["prompt"])
    assert [(row["prompt"], row["answer"], row["short_answer"]) for row in rows] == [
        (row["question"], row["answer"], f"00{n}") for n, row in enumerate(SPLITS["test"])
    ]
    files.clear()  # From here on, only the prepared copy can serve.
    assert {row["question"][:5] for row in data.read("tfds:gsm8k")} == {"train"}
    with pytest.raises(InputError, match=r"no split 'tset'. Did you mean 'test'"):
        data.read("tfds:gsm8k@tset")
    with pytest.raises(InputError, match=r"no data set 'gsm9k'. Did you mean 'gsm8k'"):
        data.read("tfds:gsm9k")
    assert "tensorflow" not in sys.modules


def test_tfds_features_become_plain_values(tfds):
    class RlxNested(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "tests": tfds.features.Sequence(tfds.features.Text()),
                "meta": {"level": tfds.features.Scalar(dtype=np.int64)},
            }
            return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"validation": self._generate_examples()}

        def _generate_examples(self):
            yield 0, {"tests": ["é", "b"], "meta": {"level": 3}}

    (row,) = data.read("tfds:rlx_nested")
    assert json.loads(json.dumps(row)) == {"tests": ["é", "b"], "meta": {"level": 3}}


@pytest.mark.parametrize(("extra", "module"), [("hf", "datasets"), ("tfds", "tensorflow_datasets")])
def test_a_missing_library_names_its_extra(monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"the `{extra}` extra: pip install \S*datasets"):
        data.read(f"{extra}:sums")
