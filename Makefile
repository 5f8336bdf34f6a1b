PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

# For `make bench` and `make gpu-check`: see docs/benchmarks.md and docs/doctor.md.
DATA_ROOT ?= ../shared/data
DATA ?= $(DATA_ROOT)/flowers
YARDSTICK ?= ../shared/yardstick
OUT ?= build

# For `make test-lowest`.
LOWEST ?= build/lowest
UV := $(BIN)/uv

# The web export's browser test needs this package, and is skipped without it.
WEB_VERSION := 1.31.1
WEB_RUNTIME := build/onnxruntime-web-$(WEB_VERSION).tgz

.PHONY: demo test test-avx2 test-lowest lint bench gpu-prepare gpu-check

demo: .venv/base-installed
	$(BIN)/gantrain demo

# Tests start many processes, which under PYTHONDONTWRITEBYTECODE would each compile the source.
test: .venv/all-installed $(if $(shell command -v npm),$(WEB_RUNTIME))
	$(BIN)/python -m compileall -q gantrain
	$(BIN)/python -m pytest -n 2 --dist worksteal --durations 10

# The kernels of x86 CPUs without AVX-512, which have bugs of their own.
test-avx2: .venv/all-installed
	ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 \
		$(BIN)/python -m pytest -n 2 tests/networks tests/runtime/test_avx2.py

# With every dependency at its lower bound in pyproject.toml. TESTS= picks some of the tests.
test-lowest: | .venv/uv-installed
	$(UV) venv --allow-existing --python $(PYTHON) $(LOWEST)
	$(UV) pip install --python $(LOWEST) --resolution lowest-direct --upgrade \
		--requirements pyproject.toml --all-extras --editable .
	$(LOWEST)/$(notdir $(BIN))/python -m pytest $(or $(TESTS),-n 2 --dist worksteal)

lint: .venv/all-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/all-installed
	$(BIN)/python -m benchmarks.operations
	$(BIN)/python -m benchmarks.speed --data "$(DATA)" --yardstick "$(YARDSTICK)" \
		$(if $(PEER_PYTHON),--peer-python "$(PEER_PYTHON)")
	$(BIN)/python -m benchmarks.learning --data-root "$(DATA_ROOT)" --yardstick "$(YARDSTICK)" \
		--out build/bench $(if $(PEER_PYTHON),--peer-python "$(PEER_PYTHON)") $(PLAN)

gpu-prepare: .venv/weights-fetched

gpu-check: .venv/weights-fetched
	$(BIN)/python -m benchmarks.gpu_check --out "$(OUT)/gpu-check.json" $(if $(wildcard $(DATA)),--data "$(DATA)")

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "gantrain needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12" >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -e .
	touch $@

.venv/all-installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -e ".[all]"
	touch $@ .venv/base-installed

.venv/uv-installed: | .venv/pyvenv.cfg
	$(BIN)/python -m pip install uv
	touch $@

.venv/weights-fetched: .venv/all-installed
	$(BIN)/gantrain fetch
	touch $@

$(WEB_RUNTIME):
	mkdir -p build
	npm pack --silent --pack-destination build onnxruntime-web@$(WEB_VERSION)
