"""How a process joins a cluster. tests/run/test_processes.py has real ones."""

import jax
import pytest

from rlx import InputError, hosts


@pytest.fixture
def join(monkeypatch):
    """Returns what `jax.distributed.initialize` is called with, which never really runs."""
    calls, service = [], jax.config.jax_enable_preemption_service
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))

    def run(**environment):
        for name, value in environment.items():
            monkeypatch.setenv(f"RLX_{name}", value)
        hosts.join()
        return calls

    yield run
    jax.config.update("jax_enable_preemption_service", service)


def test_a_cluster_is_detected_only_on_request(join):
    assert join() == []
    assert join(DISTRIBUTED="1") == [((), {})]
    assert not jax.config.jax_enable_preemption_service  # It would take SIGTERM from the loop.


@pytest.mark.parametrize(
    ("coordinator", "bound"), [("127.0.0.1:8476", "127.0.0.1:8476"), ("first.invalid:8476", None)]
)
def test_a_coordinator_on_loopback_listens_nowhere_else(coordinator, bound, join):
    options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": bound}
    found = join(COORDINATOR=coordinator, NUM_PROCESSES="2", PROCESS_ID="1")
    assert found == [((coordinator, 2, 1), options)]


def test_a_coordinator_needs_the_count_and_the_index(join):
    with pytest.raises(InputError, match="RLX_PROCESS_ID"):
        join(COORDINATOR="127.0.0.1:8476", NUM_PROCESSES="2")
