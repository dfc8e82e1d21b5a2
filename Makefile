PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench-setup

demo: .venv/.server
	$(BIN)/vibeasr demo

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-setup: .venv/.bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp file for each extra in pyproject.toml.
.venv/.server .venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[server,$*]"
	@touch $@
