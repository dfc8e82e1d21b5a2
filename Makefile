PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-vllm lint bench-setup

demo: .venv/.server
	$(BIN)/vibeasr demo

test: .venv/.dev
	$(BIN)/pytest

test-vllm: .venv-vllm/.installed
	.venv-vllm/bin/python -m pytest tests/vllm --timeout 600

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

# vLLM pins its own torch, so it gets an environment of its own. uv can leave out the GPU kernels.
.venv-vllm/.installed: pyproject.toml tests/vllm/excludes.txt
	$(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/python -m pip install uv
	.venv-vllm/bin/uv pip install --python .venv-vllm --system-certs --excludes tests/vllm/excludes.txt \
		--editable ".[vllm]" hypothesis pytest pytest-asyncio pytest-timeout
	@touch $@
