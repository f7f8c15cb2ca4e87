PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-slow lint docs bench

demo: .venv/with-test
	$(BIN)/quietct demo demo

test: .venv/with-test
	$(BIN)/pytest -m "not slow" -n auto --dist loadfile

test-slow: .venv/with-test
	$(BIN)/pytest -m slow -n 2 --dist loadfile

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/with-docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env docs site
	@echo "Open site/index.html"

bench: .venv/with-test .venv/with-bench
	$(BIN)/python scripts/bench_all.py "$(DATA)"

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
