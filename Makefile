PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
WORKERS ?= 3
BIN := .venv/bin

.PHONY: demo room test test-long test-newest test-vllm lint scorers

demo: .venv/.server
	$(BIN)/vibeasr demo

room: .venv/.server
	$(BIN)/python examples/captions/start.py

# Many tests wait on audio in real time, so three run at once even on two cores.
test: .venv/.models
	OMP_NUM_THREADS=1 $(BIN)/pytest -n $(WORKERS) --dist loadgroup

test-long: .venv/.models
	OMP_NUM_THREADS=1 $(BIN)/pytest -n $(WORKERS) --dist loadgroup -m slow --timeout 1800

# The environment is made anew each time, so that it has what a new user would get today.
test-newest: .venv/.models
	$(BIN)/uv venv --clear --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --python .venv-newest --system-certs --upgrade --editable ".[server,dev]"
	OMP_NUM_THREADS=1 .venv-newest/bin/pytest -n $(WORKERS) --dist loadgroup \
		tests/client tests/stt tests/cli tests/notes tests/test_media.py tests/test_package.py

test-vllm: .venv-vllm/.installed
	.venv-vllm/bin/python -m pytest tests/vllm --timeout 600

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

scorers: .venv/.eval

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp file for each extra in pyproject.toml.
.venv/.server .venv/.dev .venv/.eval: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[server,$*]"
	@touch $@

.venv/.models: .venv/.dev
	weights="$$($(BIN)/python -m tests.support.voices)" && \
		$(BIN)/vibeasr download --model nvidia/parakeet-tdt-0.6b-v3 --voice-model "$$weights"
	@touch $@

# vLLM pins its own torch, so it gets an environment of its own. uv can leave out the GPU kernels.
.venv-vllm/.installed: pyproject.toml tests/vllm/excludes.txt
	$(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/python -m pip install uv
	.venv-vllm/bin/uv pip install --python .venv-vllm --system-certs --excludes tests/vllm/excludes.txt \
		--editable ".[vllm,storage]" hypothesis pytest pytest-asyncio pytest-timeout
	@touch $@
