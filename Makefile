# Every target builds the environment it needs; the machine supplies only Python 3.11+ and make.
PYTHON ?= python3
TOOLS := .cache/tools
UV := $(TOOLS)/bin/uv
CONDA_PYTHON := $(TOOLS)/bin/python -m tests.servers.conda
BIN := .venv/bin
VENV := .venv/.ready

export UV_PYTHON_DOWNLOADS := never

.PHONY: help env demo test test-quick lint format tox bench clean

help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 14

env: $(VENV) ## Build the development environment, .venv

demo: .venv-demo/.ready ## Fill the example project's database and prune it
	@.venv-demo/bin/python example_project/manage.py demo --settings=example.mastra_settings

test: $(VENV) ## Every suite on each of its databases; ARGS="core --database mysql" narrows it
	@$(BIN)/python -m tests.harness.run $(ARGS)

test-quick: $(VENV) ## The core suite on SQLite; ARGS go to pytest
	$(BIN)/pytest tests/core --database sqlite -q $(ARGS)

lint: $(VENV) ## ruff, mypy and the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV) ## Apply ruff's fixes and formatting
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

tox: $(VENV) ## The built wheel on every Python, Django and database; ARGS go to tox
	PATH="$$($(CONDA_PYTHON) 3.11 3.12 3.13 3.14):$$PATH" $(BIN)/tox $(ARGS)

bench: $(VENV) ## The benchmarks; ARGS go to them
	$(BIN)/python -m benchmarks $(ARGS)

clean: ## Remove this checkout's environments and caches
	rm -rf .cache .tox .venv .venv-* .hypothesis .mypy_cache .pytest_cache .ruff_cache dist

$(TOOLS)/.ready:
	$(PYTHON) -m venv --clear $(TOOLS)
	$(TOOLS)/bin/python -m pip install --quiet filelock py-rattler uv
	@touch $@

# $(call environment,group): this checkout, editable, and one dependency group of pyproject.toml.
# The conda-forge Python's own site-packages hold mysqlclient and nothing else.
define environment
	bin=$$($(CONDA_PYTHON) 3.13) && \
	  $(UV) venv --quiet --allow-existing --system-site-packages --python "$$bin/python" $(@D)
	$(UV) pip install --quiet --python $(@D) --editable . --group $(1)
endef

$(VENV): pyproject.toml $(TOOLS)/.ready
	$(call environment,dev)
	@touch $@

.venv-djongo/.ready: tests/djongo/pins.txt pyproject.toml $(TOOLS)/.ready
	$(call environment,djongo)
	$(UV) pip install --quiet --python $(@D) --no-deps --requirement $<
	@touch $@

.venv-%/.ready: pyproject.toml $(TOOLS)/.ready
	$(call environment,$*)
	@touch $@

-include tests/*/suite.mk
