PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-unit test-pretrained test-gpu lint

demo: .venv/installed
	$(BIN)/mmf_run config=projects/dpt/demo.yaml

# The tests start many processes, which share their bytecode. xdist's own order would leave the slowest file for last.
test: .venv/installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-unit: .venv/installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest tests/unit

test-pretrained: .venv/installed
	HF_HUB_OFFLINE=0 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest tests/pretrained

# It needs no network and no dataset, once `mmf-dpt setup` has run.
test-gpu: .venv/installed
	HF_HUB_OFFLINE=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m tests.gpu gpu_results.txt

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
