PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test lint

demo: .venv/base-installed
	$(BIN)/gantrain demo

test: .venv/all-installed
	$(BIN)/python -m pytest -n 2

lint: .venv/all-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -e .
	touch $@

.venv/all-installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -e ".[all]"
	touch $@ .venv/base-installed
