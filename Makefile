PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

# For `make bench`: see docs/benchmarks.md.
DATA ?= ../shared/data/flowers
YARDSTICK ?= ../shared/yardstick
BENCH_FLAGS = --data "$(DATA)" --yardstick "$(YARDSTICK)" $(if $(PEER_PYTHON),--peer-python "$(PEER_PYTHON)")

.PHONY: demo test lint bench

demo: .venv/base-installed
	$(BIN)/gantrain demo

test: .venv/all-installed
	$(BIN)/python -m pytest -n 2

lint: .venv/all-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/all-installed
	$(BIN)/python -m benchmarks.speed $(BENCH_FLAGS)
	$(BIN)/python -m benchmarks.learning $(BENCH_FLAGS) --out "build/bench/$(notdir $(DATA))" $(PLAN)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -e .
	touch $@

.venv/all-installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -e ".[all]"
	touch $@ .venv/base-installed
