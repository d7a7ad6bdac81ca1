PYTHON ?= python3
BIN := .venv/bin
# `make run EXTRAS=fast` adds the HTTP parser in C, which may need a compiler.
SERVICE := .venv/.service $(EXTRAS:%=.venv/.extra-%)

.PHONY: run demo test lint

run: $(SERVICE)
	$(BIN)/fanmill serve $(ARGS)

demo: $(SERVICE)
	$(BIN)/fanmill demo $(ARGS)

test: $(SERVICE) .venv/.tools
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.service: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --prefer-binary --editable .
	touch $@

.venv/.extra-%: .venv/.service
	$(BIN)/pip install --quiet --prefer-binary --editable '.[$*]'
	touch $@

# Dependency groups need pip 25.1.
.venv/.tools: .venv/.service clients/python/pyproject.toml
	$(BIN)/pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --prefer-binary --group dev --editable clients/python
	touch $@
