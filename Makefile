PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PROJECT := setup.cfg constraints.txt
# Each worker of pytest has a core to itself.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: bytecode demo docs install lint test test-all

demo: .venv/core
	$(BIN)/learnkit train configs/digits_mlp.yaml

install: .venv/extras

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs docs/_build
	@echo "The manual is docs/_build/index.html."

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint bytecode
	$(PYTEST) -m "not slow"

test-all: lint bytecode
	$(PYTEST)

# Many tests start a process, which would compile the package anew where Python is told to write no bytecode.
bytecode: install
	$(BIN)/python -m compileall -q learnkit

.venv/core: $(PROJECT)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0 --editable .
	touch $@

.venv/extras: .venv/core
	$(PIP) --editable ".[dev,tables,plot,report,tensorboard,mlflow,sweep,export,sklearn,pretrained]"
	touch $@
