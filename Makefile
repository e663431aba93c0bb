PYTHON ?= python3
VENV ?= .venv
# What `make test` passes to pytest, such as TESTS="tests/config -k flags".
TESTS ?=
BIN := $(VENV)/bin

.PHONY: demo test acceptance benchmarks lint docs

demo: $(VENV)/.has-host
	$(BIN)/ipucli train --config demo

test: $(VENV)/.has-host,test
	$(BIN)/pytest -n auto --maxprocesses 4 $(TESTS)

acceptance: $(VENV)/.has-host,test
	$(BIN)/pytest -m acceptance $(TESTS)

benchmarks: $(VENV)/.has-host,test
	for name in startup splits checkpoints; do $(BIN)/python benchmarks/$$name.py || exit; done

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-lint
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip

# One stamp for each set of extras, so that the demo does not wait for the test tools.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
