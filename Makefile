# Each target makes .venv if it is missing, and installs what it needs at the locked versions.
PYTHON ?= python3
BIN := .venv/bin

# The extra of jax for this machine's accelerator, such as cuda12, cuda13 or tpu.
ACCELERATOR ?= $(if $(shell which nvidia-smi 2>/dev/null),cuda12,cpu)

.PHONY: example test docs release bench device lock

example: .venv/examples.installed
	$(BIN)/python examples/digits_sweep.py

test: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n auto --dist worksteal

docs: .venv/docs.installed
	$(BIN)/mkdocs build --strict

release:
	PYTHON=$(PYTHON) .ci/release

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks $(SUITES)

device: .venv/bench.installed
	$(BIN)/python -m pip install --quiet --constraint requirements.lock "jax[$(ACCELERATOR)]"
	$(BIN)/python -m benchmarks $(or $(SUITES),vectors kernels sweeps shapes)

lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/%.installed: pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable ".[$*]"
	touch $@
