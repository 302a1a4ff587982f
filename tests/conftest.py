from pathlib import Path

import jax
import pytest

from jaxmdp import precision


@pytest.fixture(scope="session", autouse=True)
def _own_compilation_cache(tmp_path_factory):
    """Keep the commands that tests start out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _room_for_compiled_code():
    """Each compiled function maps memory, and Linux allows a process 65,530 mappings before XLA crashes."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()


@pytest.fixture
def accelerator_schedule(monkeypatch):
    """Take the code paths meant for a GPU, on whatever device there is."""
    monkeypatch.setattr(precision, "on_cpu", lambda: False)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
