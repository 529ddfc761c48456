PYTHON ?= python3
BIN := .venv/bin
FUZZ := $(shell find tests -name 'test_fuzz*.py')

.PHONY: demo test test-large test-lowest test-install lint benchmarks reference clean

demo: .venv/core  ## Convert made-up data to a store, and time shuffled batches from it
	$(BIN)/feedline demo

test: lint  ## Lint, then run every test but the very large ones
	scripts/install-tools
	$(BIN)/pytest -q -n 2 --dist loadgroup --ignore-glob '*/test_fuzz*.py'
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=.tools/checked-kernels $(BIN)/pytest -q -n 2 $(FUZZ)

test-large: .venv/dev  ## The full crash and damage runs, and data past 4 GB; needs 25 GB of disk
	$(BIN)/pytest -q -s -m large --timeout 3600

test-lowest:  ## Test with the lowest versions that pyproject.toml admits
	PYTHON=$(PYTHON) scripts/test-lowest

test-install:  ## Install the last commit into a clean environment, and try each extra alone
	PYTHON=$(PYTHON) scripts/test-install

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks:  ## Install the peers, time them beside feedline, and rewrite the table in the docs
	$(PYTHON) benchmarks/run.py --docs

reference: .venv/dev  ## Rewrite the API and command pages from the source
	$(BIN)/python scripts/reference.py

clean:  ## Forget the compiled kernels
	find src -name __pycache__ -prune -exec rm -r {} +
	rm -rf .tools/checked-kernels

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	touch $@
