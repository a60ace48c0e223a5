# Each target sets up what it needs in $(VENV). ARGS goes to the program: make example ARGS="--data DIR"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA ?= 12
CUDA_VENV := $(VENV)-cuda$(CUDA)
LIBRARIES := tests/libraries/requirements.txt
ALONE := tests/libraries/requirements-alone.txt
PYTHONS ?= 3.10 3.14
CORE_TESTS := tests/core tests/autograd tests/interpreters tests/graph
TYPED := $(shell find eagerflow -name '*.pxd')
BUILD_INPUTS := setup.cfg setup.py pyproject.toml $(shell find kernels -type f) $(TYPED) $(TYPED:.pxd=.py)

.PHONY: example test test-uncompiled test-pythons test-cuda test-jobs test-libraries sanitize emulate lint docs check-gpu check-wheel benchmark benchmark-libraries benchmark-all clean has-oracle
.DELETE_ON_ERROR:

example: $(VENV)/installed-examples
	$(BIN)/python examples/classify_images.py $(ARGS)

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest $(ARGS)

# The core's own tests, on its source instead of what Cython made of it.
test-uncompiled: $(VENV)/installed-dev
	EAGERFLOW_COMPILED=0 $(BIN)/python -m pytest $(CORE_TESTS) $(ARGS)

# Those of the core's tests that need no PyTorch, on the oldest and the newest Python. Each tests an install,
# from a folder without the source, so that its unoptimised core stays out of the tree.
test-pythons: $(PYTHONS:%=test-python-%)

test-python-%: | $(VENV)-python%/bin/python
	rm -rf build/lib.* $(VENV)-python$*/checks
	CFLAGS=-O0 $| -m pip install --quiet --disable-pip-version-check '.[scipy]' pytest
	mkdir $(VENV)-python$*/checks
	cp -R tests benchmarks examples pyproject.toml $(VENV)-python$*/checks
	cd $(VENV)-python$*/checks && ../bin/python -c 'import eagerflow._core.loader, sys; \
		sys.exit(eagerflow._core.loader.WHY_UNCOMPILED)' && ../bin/python -m pytest \
		$(shell grep -LE '^(import torch|from torch|from tests.ops)' $(CORE_TESTS:%=%/test_*.py)) $(ARGS)

.PRECIOUS: $(VENV)-python%/bin/python
$(VENV)-python%/bin/python:
	micromamba create --yes --quiet --prefix $(abspath $(VENV)-python$*) --channel conda-forge python=$* pip

# NVIDIA's wheels take gigabytes, so they get their own environment. CUDA=13 picks the other release.
test-cuda:
	$(MAKE) VENV=$(CUDA_VENV) $(CUDA_VENV)/installed-tests,cuda$(CUDA)
	$(CUDA_VENV)/bin/python -m pip install --disable-pip-version-check --constraint $(LIBRARIES) transformers
	EAGERFLOW_TEST_CUDA=stub $(CUDA_VENV)/bin/python -m pytest tests/cuda $(ARGS)

# On a GPU. It installs nothing: PYTHON must have CuPy, cuDNN, PyTorch and pytest.
check-gpu:
	$(PYTHON) tools/check_gpu.py $(ARGS)

# A job for each of PyTorch's libraries, where eagerflow stands in for it. Activating again shows that pip
# fetched no PyTorch.
test-jobs: $(VENV)-jobs/libraries
	$(VENV)-jobs/bin/eagerflow activate
	PATH="$(abspath $(VENV)-jobs/bin):$$PATH" python -m pytest tests/libraries $(ARGS)

$(VENV)-jobs/libraries: $(LIBRARIES) $(ALONE) $(BUILD_INPUTS)
	$(MAKE) VENV=$(@D) $(@D)/installed-vision
	$(@D)/bin/eagerflow activate
	$(@D)/bin/python -m pip install --disable-pip-version-check --requirement $(LIBRARIES)
	$(@D)/bin/python -m pip install --disable-pip-version-check --no-deps --requirement $(ALONE)
	touch $@

# The wide sweep, beside PyTorch. ARGS="timm -k resnet" picks cases.
test-libraries: $(VENV)-sweep/libraries
	PATH="$(abspath $(VENV)-sweep/bin):$$PATH" python -m tests.libraries.sweep $(ARGS)

$(VENV)-sweep/libraries: $(LIBRARIES) $(ALONE) $(BUILD_INPUTS)
	$(MAKE) VENV=$(@D) $(@D)/installed-vision
	$(@D)/bin/python -m pip install --disable-pip-version-check --requirement $(LIBRARIES) \
		torch==2.13.0 torchvision==0.28.0 tensorboard==2.22.0 onnx onnxruntime openvino
	$(@D)/bin/python -m pip install --disable-pip-version-check --no-deps --requirement $(ALONE)
	touch $@

# Builds a second library, with AddressSanitizer and UBSan, in a copy of the tree under build/.
sanitize: $(VENV)/installed-dev
	$(BIN)/python tools/sanitize.py $(ARGS)

# Builds the kernels for aarch64, and tests them under qemu-user. Too slow for CI.
emulate: $(VENV)/installed-dev
	$(BIN)/python tools/emulate.py $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python tools/make_stubs.py --check
	$(BIN)/python tools/make_reference.py --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site: open site/index.html. A broken link, or a page that mkdocs.yml omits, fails it.
docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build $(ARGS)

# In temporary environments of its own. ARGS="--keep dist" keeps the sdist and the wheel.
check-wheel:
	$(PYTHON) tools/check_wheel.py $(ARGS)

benchmark: $(VENV)/installed-dev
	$(BIN)/python benchmarks/run.py $(ARGS)

# The same runner where PyTorch's libraries are installed: ARGS="jobs", "runtimes", or "width" with image transforms.
benchmark-libraries: $(VENV)-sweep/libraries
	$(VENV)-sweep/bin/python benchmarks/run.py $(or $(ARGS),jobs)

# Every figure of docs/performance.md, into build/figures/. ARGS="--parts jobs width" picks some.
benchmark-all: $(VENV)-sweep/libraries
	$(VENV)-sweep/bin/python benchmarks/everything.py $(ARGS)

clean:
	rm -rf $(VENV) $(VENV)-cuda* $(VENV)-jobs $(VENV)-python* $(VENV)-sweep build dist site *.egg-info .*_cache
	rm -rf eagerflow/_core/compiled* eagerflow/_backends/native/libkernels.*

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
		{ echo 'eagerflow needs Python 3.10 or later; name one, as in: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-dev: | has-oracle

has-oracle: | $(BIN)/pip
	@$(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 15))' || { echo 'the tests need PyTorch 2.13,' \
		'which has no build for this Python; make clean, then as in: make test PYTHON=python3.14' >&2; exit 1; }

# One stamp an extra; each includes the examples. Installing builds kernels/ and the core, so a change there
# installs again.
# An install that built no kernels gets no stamp, so it is tried again once there is a compiler.
$(VENV)/installed-%: $(BUILD_INPUTS) | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.[$*]'
	$(BIN)/python -m compileall -q eagerflow
	test ! -f eagerflow/_backends/native/libkernels.so || touch $@ $(VENV)/installed-examples
