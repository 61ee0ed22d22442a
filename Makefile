PYTHON ?= $(shell for python in python3 python3.12 python3.13 python3.14 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin
TESTS ?= not slow
# For two or more processes at once: one BLAS thread each, and no handing freed memory back.
SIDE_BY_SIDE := OPENBLAS_NUM_THREADS=1 MALLOC_TOP_PAD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432

.PHONY: demo test test-slow lint benchmark studies docs picture notebooks lab

demo: .venv/installed
	$(BIN)/bayesbandits demo

test: .venv/installed-dev
	$(SIDE_BY_SIDE) $(BIN)/python -m pytest -q -n auto --dist worksteal -m "$(TESTS)"

test-slow: .venv/installed-dev
	$(SIDE_BY_SIDE) $(BIN)/python -m pytest -q -n auto --dist worksteal -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-benchmarks
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.rounds

# About two hours on two cores. The studies on public data are run by name: docs/measurements.md.
studies: .venv/installed-benchmarks
	for study in calls real_size agreement shares late hard tables scale journal cores russo_van_roy defaults structured diagnosis problems stopping lift off_policy network formulas summary corpus decisions doses threshold exports media_mix drift; do \
		OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.$$study || exit; done

docs: .venv/installed-docs
	$(BIN)/mkdocs build

picture: .venv/installed
	$(BIN)/python docs/images/dose_response.py
	$(BIN)/python docs/images/tutorial.py

# Fails if a cell does. SAVE=1 also writes the new outputs into the notebooks; set MOVIELENS then,
# or the fifth will show made-up ratings.
notebooks: .venv/installed-notebooks
	ls notebooks/*.ipynb | $(SIDE_BY_SIDE) xargs -n 1 -P 2 $(BIN)/jupyter execute $(if $(SAVE),--inplace)

lab: .venv/installed-notebooks
	$(BIN)/jupyter lab notebooks

$(BIN)/python:
	@test -n "$(PYTHON)" || { \
		echo "bayesbandits needs Python 3.12 or newer, and none was found on the PATH."; \
		echo "Install one, or name it: make PYTHON=/path/to/python3.12"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@ .venv/installed
