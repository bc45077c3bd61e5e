PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv-lowest

.PHONY: demo test test-lowest lint docs bench coverage-study

demo: .venv/installed
	$(BIN)/refold tune example:auto --target mpg --features horsepower --grid degree=1:10 --cv loo --seed 0
	$(BIN)/refold bootstrap example:portfolio --seed 0 \
		--stat "(var(Y) - cov(X, Y)) / (var(X) + var(Y) - 2 * cov(X, Y))"

# The test workers already fill the cores, so each keeps to one thread.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4

test-lowest: $(LOWEST)/installed
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest -q -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A full build each time, since Sphinx repeats no warning for a page that has not changed.
docs: .venv/installed-docs
	rm -rf site docs/reference
	$(BIN)/sphinx-build --quiet --fail-on-warning docs site
	@echo "The manual is at site/index.html"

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
