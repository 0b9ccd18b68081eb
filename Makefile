# Every target sets up what it needs, from nothing but Python 3.11+ and make.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
DESK = examples/support_desk

PYTHONS = 3.11 3.12 3.13 3.14 3.14t

.PHONY: run desk test lint test-lowest test-all $(PYTHONS:%=test-%)

run: $(VENV)/.run
	$(BIN)/framework run app.main:app --workers 2 $(ARGS)

# The support desk, on SQLite or on the database in DESK_DATABASE_URL. It also needs Node.
desk: $(VENV)/.desk $(DESK)/web/node_modules
	$(BIN)/framework schema examples.support_desk.main:app --output $(DESK)/web/src/live
	npm --prefix $(DESK)/web run build
	$(BIN)/python -m examples.support_desk.manage demo
	$(BIN)/framework run examples.support_desk.main:app --workers 2 $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m compileall -q framework  # or, under PYTHONDONTWRITEBYTECODE, each server would do it
	$(BIN)/pytest -n 4 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The suite with each library at the lowest version that pyproject.toml allows.
test-lowest:
	mkdir -p .venv-lowest
	grep -oE '[-a-z0-9_]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' >.venv-lowest/constraints.txt
	$(MAKE) test VENV=.venv-lowest PIP_FLAGS='--constraint .venv-lowest/constraints.txt'

# The suite on another Python, such as test-3.14t for the free-threaded one. These also need micromamba.
test-all: $(PYTHONS:%=test-%)

$(PYTHONS:%=test-%): test-%: .pythons/%/bin/python
	$(MAKE) test PYTHON=$< VENV=.venv-$*

.pythons/%/bin/python:
	micromamba create --quiet --yes --override-channels --channel conda-forge --prefix $(CURDIR)/.pythons/$* \
		$(if $(findstring t,$*),python-freethreading=$(*:t=),python=$*)

# What checks and runs the files that `framework schema` writes. Their tests skip without it.
.node:
	npm install --prefix $@ --no-save --no-package-lock --ignore-scripts --no-audit --no-fund \
		@asyncapi/parser@3 typescript@5 ws@8 \
		react@19 react-dom@19 @types/react@19 @types/react-dom@19 esbuild react-refresh vite@8 @vitejs/plugin-react@6

$(DESK)/web/node_modules: $(DESK)/web/package.json
	npm --prefix $(DESK)/web install --no-package-lock --no-audit --no-fund
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.desk: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[sql]' asyncpg
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(PIP_FLAGS) --editable '.[dev]'
	touch $@
