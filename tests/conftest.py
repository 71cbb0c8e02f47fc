import gc
import importlib.metadata
import os
import tempfile
import time
from pathlib import Path

import pytest

# Tests run on the CPU, as eight devices, and never look for a cloud metadata server.
# RLX_TEST_PLATFORM=cuda or tpu is for test_accelerator.py.
os.environ["JAX_PLATFORMS"] = os.environ.get("RLX_TEST_PLATFORM", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
if os.environ["JAX_PLATFORMS"] == "cpu":  # Toy models take longer to compile than to run.
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    # These halve the compiling of eager operations. A release that lacks one would abort.
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ.setdefault("XLA_FLAGS", flags)
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# On several threads, PyTorch's first cosine can be off by 1e-4: a race in MKL's dispatch.
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
# Weights & Biases sends nothing, and looks nothing up about the machine.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ |= {"WANDB_X_DISABLE_STATS": "true", "WANDB_X_DISABLE_META": "true"}
# The tests and the processes that they start share compiled programs, outside the user's cache.
if "RLX_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="rlx-tests-", ignore_cleanup_errors=True)
    os.environ["RLX_TEST_CACHE"] = _cache.name
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["RLX_TEST_CACHE"]
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
gc.set_threshold(50_000)  # Tracing makes many objects that last, and scanning them is slow.


def pytest_addoption(parser):
    parser.addoption("--all-experiments", action="store_true", help="two steps of every experiment")


def pytest_configure(config):
    """Whoever names a file, a test or all the experiments wants the slow tests too."""
    names_a_file = any(".py" in argument for argument in config.args)
    has_chosen = any(str(word).startswith("-m") for word in config.invocation_params.args)
    if (names_a_file or config.getoption("--all-experiments")) and not has_chosen:
        config.option.markexpr = ""


@pytest.fixture(autouse=True)
def forget_programs_in_time():
    """Each compiled program maps memory, and Linux ends a process at 65,530 maps."""
    began, maps = time.monotonic(), Path("/proc/self/maps")
    yield
    if time.monotonic() - began > 1 and maps.exists() and maps.read_text().count("\n") > 40_000:
        import jax

        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets (docs/architecture.md lists them)."""
    folder = os.environ.get("RLX_TEST_DATA", "")
    if not folder or not Path(folder).is_dir():
        pytest.skip("RLX_TEST_DATA does not name a folder with the public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """The folder of a small random Llama."""
    from tests import toys

    folder = tmp_path_factory.mktemp("toy_model")
    toys.save_model(folder)
    return folder


@pytest.fixture(scope="session")
def toy_classifier(tmp_path_factory):
    """The folder of a small random reward model, as transformers saves one."""
    from tests import pairs

    pairs.save_classifier(folder := tmp_path_factory.mktemp("toy_classifier"))
    return folder


@pytest.fixture
def one_device(monkeypatch):
    """Hides seven of the eight."""
    import jax

    first = jax.devices()[:1]
    monkeypatch.setattr(jax, "devices", lambda *_, **__: first)


@pytest.fixture
def optimised():
    """For a test that computes for much longer than it compiles."""
    import jax

    name = "jax_disable_most_optimizations"
    before = jax.config.read(name)
    jax.config.update(name, False)
    yield
    jax.config.update(name, before)


@pytest.fixture
def toy_config(toy_model, tmp_path, one_device):
    """An RL config that runs in seconds."""
    from tests import toys

    return toys.rl_config(f"{toy_model},{toys.write_rows(tmp_path / 'rows.jsonl')}")


@pytest.fixture(scope="session")
def smollm():
    """The folder of SmolLM2-135M-Instruct, which is downloaded on first use."""
    return _downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def smolvlm():
    return _downloaded("HuggingFaceTB/SmolVLM-256M-Instruct")


def _downloaded(name):
    from rlx.errors import InputError
    from rlx.models.huggingface import open_pretrained

    try:
        return open_pretrained(name).folder
    except InputError as error:
        if "did not serve it" not in str(error):
            raise
        pytest.skip(str(error))
