# Every target but gpu-check sets up what it needs. VENV and PYTHON can be overridden.
VENV ?= .venv
GPU_PYTHON := $(or $(PYTHON),$(wildcard $(VENV)/bin/python),python3)
PYTHON ?= python3
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest
# Tests that start no server, and train next to nothing.
QUICK := tests/search_spaces tests/test_docs.py tests/launch/analysis/test_folds.py \
	tests/launch/analysis/test_ranking.py tests/launch/promotion/test_gate.py \
	tests/trainables/backbones tests/trainables/common tests/trainables/media \
	tests/trainables/training tests/trainables/test_pipeline.py \
	tests/trainables/segmentation/training tests/trainables/segmentation/metrics \
	tests/trainables/reports/training/test_losses.py tests/trainables/reports/metrics

.PHONY: setup demo gpu-check test-quick test test-slow lint format

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,lightning,onnx,transformers]'
	touch $@

demo: setup
	$(BIN)/trocar sweep demo
	$(BIN)/trocar promote demo --name demo
	$(BIN)/trocar predict demo "$${TROCAR_HOME:-trocar-home}"/cache/synthetic/*/images/synthetic-24_0.png --out predictions
	$(BIN)/trocar report demo

# Installs nothing, since a GPU machine often comes with its own PyTorch and without a network.
gpu-check:
	@PYTHONPATH=trainables$${PYTHONPATH:+:$$PYTHONPATH} $(GPU_PYTHON) -m benchmarks.gpu_check $(ARGS)

test-quick: setup
	$(PYTEST) -m 'not slow' $(QUICK)

# Reordered, the files with few but long tests would come last, and leave one process idle.
test: setup
	$(PYTEST) -m 'not slow' --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# One at a time: a Ray job joins whichever cluster it finds on its machine.
test-slow: setup
	$(PYTEST) -m slow --numprocesses 1 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
