PYTHON ?= python3
VENV ?= .venv
DATA ?= ../shared/data
BIN = $(VENV)/bin
export DATA

.PHONY: demo test simulate lint kafka bench clean

demo: $(VENV)/.installed
	$(BIN)/streamnb demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -n 2 --dist loadgroup

simulate: $(VENV)/.installed-test
	$(BIN)/python -m tests.simulation

lint: $(VENV)/.installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: $(VENV)/.installed-test
	$(BIN)/python -m tests.support.broker

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks --data $(DATA)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

clean:
	rm -rf $(VENV) build dist *.egg-info
