# `make test`, `make demo` and `make lint` each install what they need first.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
VENV := .venv
PYTHON := $(VENV)/bin/python
# Versions of clang-format disagree, so use the one that the code was formatted with if it is there.
CLANG_FORMAT ?= $(shell command -v clang-format-14 || echo clang-format)
CLANG_TIDY ?= $(shell command -v clang-tidy-14 || echo clang-tidy)

C_FOLDERS := include src python/ext tests/c examples
C_FILES = $(shell find $(C_FOLDERS) -name '*.[ch]')
PACKAGE_FILES := pyproject.toml CMakeLists.txt \
	$(shell find include src python -type f -not -name '*.so' -not -name '*.pyc')
export CMAKE_GENERATOR := Ninja
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

.PHONY: test test-c test-python lint lint-c lint-python demo clean build-tools test-tools
.NOTPARALLEL:

test: lint test-c test-python

test-c: test-tools
	cmake -S . -B build/sanitized -DCMAKE_BUILD_TYPE=Debug -DEBB_SANITIZE=address,undefined \
		-DEBB_TESTS=ON -DEBB_EXAMPLES=ON
	cmake --build build/sanitized
	ctest --test-dir build/sanitized --parallel $(JOBS) --output-on-failure --timeout 600
	set -e; for name in $(basename $(notdir $(wildcard examples/*.c))); do \
		build/sanitized/$$name 8; done

test-python: $(VENV)/package $(VENV)/tools
	$(PYTHON) -m pytest --numprocesses $(JOBS) --dist loadfile

lint: lint-python lint-c

lint-python: $(VENV)/tools
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy python/ebbtide

lint-c: test-tools $(PYTHON)
	@echo $(CLANG_FORMAT) --dry-run --Werror $(C_FOLDERS)
	@$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)
	cmake -S . -B build/lint -DEBB_TESTS=ON -DEBB_EXAMPLES=ON -DEBB_PYTHON=ON \
		-DPython_EXECUTABLE=$(abspath $(PYTHON))
	find $(C_FOLDERS) -name '*.c' | xargs -P $(JOBS) -n 8 $(CLANG_TIDY) --quiet -p build/lint \
		--extra-arg=-fno-caret-diagnostics

demo: $(VENV)/package
	$(PYTHON) examples/lynx_hare.py --plot build/lynx_hare.png

clean:
	rm -rf build $(VENV)

build-tools:
	@scripts/install-packages build

test-tools: build-tools
	@scripts/install-packages test

$(PYTHON): | build-tools
	"$$(scripts/install-packages python)" -m venv $(VENV)

$(VENV)/package: $(PACKAGE_FILES) | $(PYTHON)
	$(PYTHON) -m pip install --quiet --config-settings build-dir=build/wheel '.[plot]'
	@touch $@

$(VENV)/tools: pyproject.toml | $(PYTHON)
	$(PYTHON) scripts/requirements.py test lint > $@.txt
	$(PYTHON) -m pip install --quiet --requirement $@.txt
	@touch $@
