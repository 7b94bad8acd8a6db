PYTHON ?= python3
VENV ?= .venv
ARGS ?= --market=sweden

# Two workers have a core each, so further threads of BLAS would only spin.
PYTEST = OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder
# Python compiles what it imports, which is a small part of what is installed.
INSTALL = $(VENV)/bin/python -m pip install --quiet --no-compile

.PHONY: run test test-slow test-all lint docs matrix

run: $(VENV)/.base
	$(VENV)/bin/python experiments/saturation.py $(ARGS)

test: $(VENV)/.test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.test
	$(PYTEST) -m slow

test-all: test test-slow

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/.docs
	$(VENV)/bin/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs \
		--doctree-dir build/doctrees . build/docs
	@echo Open build/docs/index.html

matrix:
	bash .ci/matrix

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.docs: $(VENV)/.%: $(VENV)/.base
	$(INSTALL) -e ".[$*]"
	touch $@
