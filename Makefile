PYTHON ?= python3
VENV ?= .venv
DIST ?= dist
FLEETS ?= 1000
SEED ?= 1
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install -q --disable-pip-version-check
# With LOWEST=1, a new environment gets the oldest libraries that setup.cfg allows.
FLOORS = $(if $(LOWEST),$(shell sed -n '/^install_requires/,/^$$/s/^ *\([^ #]*\)>=\([^,]*\).*/\1==\2/p' setup.cfg))
# What leans on the standard library or on a library: TLS, parsers, archives, processes and pytest.
BY_VERSION = $(addprefix tests/,test_imports.py test_limits.py cfn_init cloud config metadata \
	sources system templates testing agent/test_deployments.py agent/test_service.py \
	cli/test_main.py compat/cfn/test_hup_files.py compat/cfn/test_signal.py \
	compat/os_tools/test_configuration.py hooks/test_etc_hosts.py hooks/test_module.py)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-versions simulate interop boot lint bench dist pins clean

demo: $(VENV)/.run
	@$(BIN)/python demo/story.py

# SLOW=1 adds the tests that take seconds each.
test: $(VENV)/.test
	$(BIN)/pytest -q -n 3 --dist worksteal $(if $(SLOW),,-m 'not slow') \
		tests --ignore tests/interop --ignore tests/boot

test-versions: $(VENV)/.test
	$(BIN)/pytest -q $(BY_VERSION)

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
