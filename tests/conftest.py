import functools
import tempfile

import jax
import pytest

import jaxcfr


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile everything as users get it")


def pytest_configure(config):
    """Make four devices, and keep compiled programs on disk, since many tests need the same."""
    jax.config.update("jax_num_cpu_devices", 4)
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    jax.config.update("jax_compilation_cache_dir", folder.name)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(autouse=True, scope="module")
def few_compiled_programs():
    """The library limits its own programs, but not those that tests compile with `jax.jit`."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="session")
def load():
    """`jaxcfr.load`, building each spec once."""
    return functools.cache(jaxcfr.load)


@pytest.fixture
def kuhn(load):
    return load("kuhn")


@pytest.fixture
def leduc(load):
    return load("leduc")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def one_core(monkeypatch):
    """Keep a spot on JAX's default device unless a test asks for more."""
    monkeypatch.setattr("jaxcfr.runner.starting.usable_cores", lambda: 1)
