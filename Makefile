PYTHON ?= python3
VENV ?= .venv
# A command to put in front of whatever starts Ray or MLflow, such as a network sandbox.
WRAP ?=
# PyPI's Linux torch brings gigabytes of CUDA libraries. Without a GPU, take the CPU build: from pip's own
# find-links if it is there, or else from this index.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
TORCH := $(shell grep '^torch==' constraints.txt)
PIP := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt
# With UV=1, uv installs the dependencies. It is several times faster, but reads none of pip's settings, such as a mirror.
UV ?=
UV_PIP := $(PIP) uv && $(VENV)/bin/uv pip install --quiet --no-cache --python $(VENV) --constraint constraints.txt

PROCESSES ?= 2
PYTEST := $(WRAP) $(VENV)/bin/python -m pytest --numprocesses $(PROCESSES)
# Every command and every worker would compile feint's source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-devices durations lint docs install reference

run: install
	$(WRAP) $(VENV)/bin/feint run suites/quickstart.yaml

# A file's tests share their fits and clusters, so it goes whole to one process. The longest files start first.
test: install
	$(PYTEST) --dist loadfile --no-loadscope-reorder $(TEST_FLAGS)

# Runs the tests, rewrites tests/durations.json, and lists what takes most CPU time.
durations: TEST_FLAGS = --keep-durations
durations: test

# These skip unless torch has a GPU, or WRAP gives it a stand-in for one.
test-devices: install
	$(PYTEST) --dist worksteal tests/devices

lint: install docs
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# The manual as a site, in site/. A broken link or anchor fails the build.
docs: install
	$(VENV)/bin/mkdocs build --strict

reference: install
	$(VENV)/bin/python docs/make_reference.py

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "feint needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		echo "No GPU: installing the CPU build of $(TORCH)"; \
		$(PIP) --no-deps --no-index '$(TORCH)+cpu' 2>/dev/null || \
		$(PIP) --no-deps --index-url $(TORCH_CPU_INDEX) '$(TORCH)+cpu' || \
		echo "The CPU build is out of reach, so the larger default one is used"; \
	fi
	@echo "Installing feint and its dependencies, which takes a few minutes"
	$(if $(UV),$(UV_PIP) --editable '.[dev]' ||) $(PIP) --editable '.[dev]'
	@# pip would compile on one core, and the libraries' own tests too. A few of their files are not valid Python.
	@$(VENV)/bin/python -W ignore -m compileall -qq -j 0 -x '/tests/' $(VENV)/lib platform/feint || true
	touch $@
