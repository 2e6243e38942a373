import functools

import jax
import pytest

import jaxcfr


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
