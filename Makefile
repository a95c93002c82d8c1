# Every target sets up what it needs. Pass flags with ARGS="...".
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
BENCH := $(BIN)/python -m bench

.PHONY: setup llama bench quick peers server llama-server selfcheck compare advise report test test-device gpu-check lint

setup: $(VENV)/.ready

# torch goes first and alone: pip's search for the rest could otherwise fetch another build of it.
$(VENV)/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch
	$(INSTALL) --editable '.[dev]'
	touch $@

# The llama.cpp extra compiles for this CPU, which takes about six minutes on two cores.
llama: $(VENV)/.llama
$(VENV)/.llama: $(VENV)/.ready
	$(INSTALL) --editable '.[llama-cpp-python]'
	touch $@

# Only to test the GPU's kernels without one. A build of torch for CUDA brings its own.
$(VENV)/.triton: $(VENV)/.ready
	$(INSTALL) --editable '.[triton]'
	touch $@

bench: setup
	$(BENCH) run $(ARGS)

quick: setup
	$(BENCH) run --preset quick $(ARGS)

peers: llama
	$(BENCH) peers $(ARGS)

# It fetches llama-server from conda-forge, unless there is one on the PATH.
server: setup
	$(BIN)/python -m tools.llama_server $(ARGS)

llama-server: setup
	$(BIN)/python -m tools.llama_server install

selfcheck: setup
	$(BENCH) selfcheck $(ARGS)

compare: setup
	$(if $(and $(A),$(B)),,$(error give two prompt sets: make compare A=filler B=my_prompts.jsonl))
	$(BENCH) compare "$(A)" "$(B)" $(ARGS)

advise: setup
	$(BENCH) advise $(ARGS)

report: setup
	$(BENCH) report --each results/*/ $(ARGS)

# Each process has one core, which numpy's idle threads would take from the other.
test: setup
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

# On a card if there is one, and otherwise in Triton's interpreter.
test-device: $(VENV)/.triton
	$(BIN)/python -m pytest tests/device --numprocesses 2 --dist worksteal $(ARGS)

gpu-check: setup
	$(BIN)/python -m tools.gpu_check $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
