PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/base
	$(BIN)/jaxcfr solve leduc --target 1e-4

test: .venv/test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/test .venv/lint: .venv/base
	$(BIN)/pip install -q -e ".[$(@F)]"
	touch $@
