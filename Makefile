PYTHON ?= python3
BIN := .venv/bin
DEV := -c requirements-dev.txt -e '.[dev]'
# Only the modules that are used get compiled, once, and that must be kept.
unexport PYTHONDONTWRITEBYTECODE

# The oldest Python that tfdsl supports, and the newest that TensorFlow does.
INSTALL_PYTHONS ?= python3.11 python3.14

.PHONY: demo test suite compiled lint docs raw bench install-check

# If PYTHON is given, an environment of another version is made again.
ifneq ($(origin PYTHON),file)
ifneq ($(shell $(PYTHON) --version),$(shell $(BIN)/python --version 2> /dev/null))
.PHONY: .venv/ready
CLEAR := --clear
endif
endif

demo: .venv/ready
	$(BIN)/python examples/demo.py

test: .venv/ready
	$(MAKE) --no-print-directory -j 2 lint suite

suite: compiled
	$(MAKE) --no-print-directory docs
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -q

# Or else each of pytest's workers would compile TensorFlow's modules.
compiled: .venv/ready
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python -c 'import keras' 2> /dev/null

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy tfdsl
	$(BIN)/lint-imports --no-cache

bench: .venv/ready
	$(BIN)/python -m benchmarks.speed $(if $(BASELINE),--baseline $(BASELINE))
	$(BIN)/python -m benchmarks.precision
	$(BIN)/python -m benchmarks.overheads
	$(BIN)/python -m benchmarks.notebooks
	$(BIN)/python -m benchmarks.streaming

install-check: .venv/ready
	$(BIN)/python -m tests.install_check $(INSTALL_PYTHONS)

docs: .venv/ready
	$(BIN)/mkdocs build --quiet --strict

raw: .venv/ready
	$(BIN)/python -m tfdsl.raw_ops.stubs

.venv/ready: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(CLEAR) .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c requirements-dev.txt uv
	@# uv takes a quarter of the time, but does not read pip's settings, such as a mirror.
	$(BIN)/uv pip install --quiet --python $(BIN)/python $(DEV) || $(BIN)/pip install --quiet $(DEV)
	touch $@
