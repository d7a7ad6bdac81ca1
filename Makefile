PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test lint

run: .venv/.service
	$(BIN)/fanmill serve $(ARGS)

demo: .venv/.service
	$(BIN)/fanmill demo $(ARGS)

test: .venv/.tools
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.service: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# Dependency groups need pip 25.1.
.venv/.tools: .venv/.service clients/python/pyproject.toml
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --group dev --editable clients/python
	touch $@
