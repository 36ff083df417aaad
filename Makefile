PYTHON ?= python3
VENV ?= .venv
DIST ?= dist
FLEETS ?= 1000
SEED ?= 1
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install -q --disable-pip-version-check
# With LOWEST=1, a new environment gets the oldest libraries that setup.cfg allows.
FLOORS = $(if $(LOWEST),$(shell sed -n '/^install_requires/,/^$$/s/^ *\([^ #]*\)>=\([^,]*\).*/\1==\2/p' setup.cfg))
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test simulate interop boot lint bench dist pins clean

demo: $(VENV)/.run
	@$(BIN)/python demo/story.py

test: $(VENV)/.test
	$(BIN)/pytest -q -n 3 --dist worksteal tests --ignore tests/interop --ignore tests/boot

simulate: $(VENV)/.test
	$(BIN)/python -m tests.simulator --fleets $(FLEETS) --seed $(SEED)

interop: $(VENV)/.test
	devcloud/devcloud prepare
	$(BIN)/pytest -q -n 5 --dist loadfile --no-loadscope-reorder tests/interop

boot: $(VENV)/.test
	devcloud/devcloud prepare
	$(BIN)/pytest -v tests/boot

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test
	devcloud/devcloud prepare
	$(BIN)/python -m bench

# FORMATS may name some of pyz, deb and rpm.
dist: $(VENV)/.dist
	$(BIN)/python packaging/build.py $(DIST) $(FORMATS)

pins: $(VENV)/.dist
	$(BIN)/python packaging/pin.py

clean:
	rm -rf .venv* build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=23'

$(VENV)/.run: setup.cfg | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

$(VENV)/.dist: setup.cfg | $(BIN)/python
	$(INSTALL) -e '.[dist]'
	@touch $@

$(VENV)/.test: setup.cfg | $(BIN)/python
	$(INSTALL) -e '.[test,dist]' $(FLOORS)
	@touch $@

$(VENV)/.lint: setup.cfg | $(BIN)/python
	$(INSTALL) -e '.[test,dist,lint]'
	@touch $@
