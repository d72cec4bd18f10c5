PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-unit test-pretrained test-gpu gpu-kit lint

demo: .venv/installed
	$(BIN)/mmf_run config=projects/dpt/demo.yaml

# The tests start many processes, which share their bytecode. xdist's own order would leave the slowest file for last.
test: .venv/installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

test-unit: .venv/installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest tests/unit

test-pretrained: .venv/installed
	HF_HUB_OFFLINE=0 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest tests/pretrained

# It installs nothing and needs no network: it takes .venv if there is one, and else the Python that it finds.
test-gpu:
	PYTHONDONTWRITEBYTECODE= $(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.gpu gpu_results.txt

# What test-gpu needs besides on a machine that has only an image of PyTorch and transformers, with this Python.
GPU_PYTHON ?= 3.12
gpu-kit: .venv/installed
	$(BIN)/python -m tests.gpu.kit $(GPU_PYTHON)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev,serve]"
	touch $@
