PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest

.PHONY: demo test test-lowest lint bench coverage-study

demo: .venv/installed
	$(BIN)/refold tune example:auto --target mpg --features horsepower --grid degree=1:10 --cv loo --seed 0
	$(BIN)/refold bootstrap example:portfolio --seed 0 \
		--stat "(var(Y) - cov(X, Y)) / (var(X) + var(Y) - 2 * cov(X, Y))"

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -q -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ROWS)

coverage-study: .venv/installed-bench
	$(BIN)/python -m studies $(CELLS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

# pip cannot be asked for the lowest version of each requirement; uv can.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install -q uv
	$(LOWEST)/bin/uv pip install -q --python $(LOWEST) --upgrade --resolution lowest-direct -e ".[test]"
	touch $@
