PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench coverage-study

demo: .venv/installed
	$(BIN)/refold tune example:auto --target mpg --features horsepower --grid degree=1:10 --cv loo --seed 0
	$(BIN)/refold bootstrap example:portfolio --seed 0 \
		--stat "(var(Y) - cov(X, Y)) / (var(X) + var(Y) - 2 * cov(X, Y))"

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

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
