VENV ?= .venv
export VENV
BIN := $(VENV)/bin

.PHONY: demo test lint env

demo: env
	$(BIN)/mmext demo

test: env
	$(BIN)/python -m pytest

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

env:
	@bash tools/setup_env.sh
