# Every target installs what it needs into .venv, and uv into .tools if there is none.
BIN := .venv/bin
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo .tools/bin/uv)
INSTALLED := .venv/.installed

.PHONY: demo install test test-slow test-cuda test-slurm lint bench gpu soak

demo: $(INSTALLED)
	$(BIN)/uqjobs run cubic

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadgroup -m 'not slurm and not cuda and not slow'

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

test-slurm: $(INSTALLED)
	$(BIN)/pytest -m slurm

test-cuda: $(INSTALLED)
	UQJOBS_REQUIRE_CUDA=1 $(BIN)/python -m tests.pretend_gpu $(BIN)/pytest -n 2 -m 'cuda and not slurm'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(UV) pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable '.[bench]'
	UQJOBS_SOAK=1 $(BIN)/pytest tests/benchmarks
	$(BIN)/python -m tests.benchmarks.steady
	$(BIN)/python -m tests.benchmarks.commands
	$(BIN)/python -m tests.benchmarks.waits
	$(BIN)/python -m tests.benchmarks.growth

gpu: $(INSTALLED)
	$(BIN)/uqjobs check --device cuda
	UQJOBS_REQUIRE_CUDA=1 $(BIN)/pytest -m 'cuda and not slurm'
	$(BIN)/python -m tests.benchmarks.steady --device cuda --random 0 --runs 5 2000

soak: $(INSTALLED)
	UQJOBS_SOAK=1 $(BIN)/pytest -n 2 -m 'not slurm and not cuda'
	$(BIN)/python -m tests.launch.soak_kills --trials 100
	PATH="$(CURDIR)/$(BIN):$$PATH" slurm/soak.sh
	PATH="$(CURDIR)/$(BIN):$$PATH" slurm/with-24.11.sh slurm/soak.sh

$(INSTALLED): pyproject.toml constraints.txt | $(filter .tools/%,$(UV))
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q uqjobs
	touch $@

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv
