VENV ?= .venv
export VENV
BIN := $(VENV)/bin

.PHONY: demo test lint env

demo: env
	$(BIN)/mmext demo

test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

env:
	@bash tools/setup_env.sh
