VENV ?= .venv
export VENV
BIN := $(VENV)/bin

.PHONY: demo test test-upstream lint docs env

demo: env
	$(BIN)/mmext demo

test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

test-upstream:
	$(MAKE) test VENV=$(VENV)-upstream STACK=upstream

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: env
	$(BIN)/mkdocs build

env:
	@bash tools/setup_env.sh
