PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
SOURCES := pyproject.toml constraints.txt

.PHONY: demo test test-all test-outside lint stubs bench chaos

demo: .venv/.base
	$(BIN)/envrig demo

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-all: .venv/.test test-outside
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not outside"

# The tests that `make test` skips. Here, whatever is missing is a failure.
test-outside: .venv/.test .venv/.benchmarks .venv/oldest
	ENVRIG_TEST_ALL=1 $(BIN)/pytest -m outside

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	PYTHON=$(PYTHON) scripts/generate-stubs --check

stubs:
	PYTHON=$(PYTHON) scripts/generate-stubs

bench: .venv/.base .venv/openenv
	PYTHONPATH=benchmarks $(BIN)/python -m speed .venv/openenv/bin/python

chaos: .venv/.base
	$(BIN)/python benchmarks/chaos.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "envrig needs Python 3.11 or later; name one with PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/.base: $(SOURCES) | $(BIN)/python
	$(INSTALL) .
	@touch $@

# The oldest gRPC and protobuf that the client supports.
.venv/oldest: | $(BIN)/python
	$(PYTHON) -m venv $@.new
	$@.new/bin/python -m pip install --quiet pydantic grpcio==1.71.2 protobuf==5.29.1
	mv $@.new $@

.venv/openenv: | $(BIN)/python
	$(PYTHON) -m venv $@.new
	$@.new/bin/python -m pip install --quiet openenv==0.10.0 uvloop
	mv $@.new $@

.venv/.benchmarks: $(SOURCES) | $(BIN)/python
	$(INSTALL) '.[alfworld,miniwob,skills,spreadsheetbench,swebench,webarena]'
	@touch $@

# One stamp for each extra.
.venv/.%: $(SOURCES) | $(BIN)/python
	$(INSTALL) '.[$*]'
	@touch $@
