PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
SOURCES := pyproject.toml constraints.txt
# The tests start hundreds of interpreters, which would each compile what they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-outside test-trainers peers typescript lint stubs bench sizing chaos

demo: .venv/.base
	$(BIN)/envrig demo

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-all: .venv/.test test-outside test-trainers
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not outside"

# The tests that `make test` skips. Here, whatever is missing is a failure.
test-outside: .venv/.test .venv/.benchmarks peers typescript
	ENVRIG_TEST_ALL=1 $(BIN)/pytest -m outside

test-trainers: .venv/trainers/.done
	OMP_NUM_THREADS=1 .venv/trainers/bin/pytest tests/trainers

peers: .venv/oldest/.done .venv/openenv/.done .venv/verifiers/.done

typescript:
	cd clients/typescript && npm install --no-audit --no-fund

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	scripts/check-protocol
	PYTHON=$(PYTHON) scripts/generate-stubs --check

stubs:
	PYTHON=$(PYTHON) scripts/generate-stubs

bench: .venv/.base .venv/openenv/.done
	PYTHONPATH=benchmarks $(BIN)/python -m speed .venv/openenv/bin/python

sizing: .venv/.base
	PYTHONPATH=benchmarks $(BIN)/python benchmarks/sizing.py

chaos: .venv/.base
	$(BIN)/python benchmarks/chaos.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "envrig needs Python 3.11 or later; name one with PYTHON=")'
	$(PYTHON) -m venv .venv

.venv/.base: $(SOURCES) | $(BIN)/python
	$(INSTALL) .
	@touch $@

# The other side's packages, whose pins cannot share a venv. `oldest` has the client's floors.
oldest := pydantic grpcio==1.71.2 protobuf==5.29.1
openenv := openenv==0.10.0 uvloop
verifiers := 'verifiers[openenv]==0.4.0' uv
# verl imports cachetools and fastapi, and does not ask for them.
trainers := torch==2.13.0 transformers==5.10.4 trl==1.20.0 jmespath verl==0.9.1 cachetools fastapi \
	skyrl-gym==0.4.0 pytest pytest-asyncio pytest-timeout trustme --editable '.[gem]'

.venv/trainers/.done: pyproject.toml
.venv/%/.done: | $(BIN)/python
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/python -m pip --python $(@D)/bin/python install --quiet --no-compile $($*)
	@touch $@

.venv/.benchmarks: $(SOURCES) | $(BIN)/python
	$(INSTALL) '.[alfworld,miniwob,ray,skills,spreadsheetbench,swebench,webarena]' kubernetes-validate
	@touch $@

# One stamp for each extra.
.venv/.%: $(SOURCES) | $(BIN)/python
	$(INSTALL) '.[$*]'
	@touch $@
