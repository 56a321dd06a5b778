# `make test`, `make demo` and `make lint` each install what they need first.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PEERS ?= $(HOME)/.cache/ebbtide-peers
REFERENCE ?= ../shared/reference
VENV := .venv
PYTHON := $(VENV)/bin/python
NEWEST := build/newest
EMULATED := build/emulated
WHEEL_PLATFORMS := manylinux_2_28_x86_64 manylinux_2_28_aarch64 macosx_11_0_arm64
# Versions of these disagree, so pyproject.toml pins them.
CLANG_FORMAT ?= $(VENV)/bin/clang-format
# The launcher of this version needs pkg_resources, which is gone, so run the program itself.
CLANG_TIDY ?= $(VENV)/lib/python3*/site-packages/clang_tidy/data/bin/clang-tidy
CLANG ?= $(shell command -v clang-14 || echo clang)

C_FOLDERS := include src python/ext tests/c tests/fuzz tests/packaging examples
C_FILES = $(shell find $(C_FOLDERS) bench -name '*.[ch]')
PACKAGE_FILES := pyproject.toml CMakeLists.txt \
	$(shell find include src python -type f -not -name '*.so' -not -name '*.pyc')
export CMAKE_GENERATOR := Ninja
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# The packages are built several times over from the same sources.
export CMAKE_C_COMPILER_LAUNCHER = $(shell command -v ccache)
CTEST = ctest --parallel $(JOBS) --output-on-failure --timeout 1200 --test-dir
EVERYTHING = -DEBB_TESTS=ON -DEBB_EXAMPLES=ON -DEBB_WERROR=ON -DEBB_PYTHON=ON \
	-DPython_EXECUTABLE=$(abspath $(PYTHON))

.PHONY: test test-c test-python test-clang test-aarch64 test-packages test-threads
.PHONY: test-newest test-portable test-emulated test-emulated-all wheels
.PHONY: lint lint-c lint-python docs demo bench clean build-tools test-tools
.PHONY: test-ecosystem test-bare
.NOTPARALLEL:

test: lint test-c test-python test-clang test-aarch64 test-packages

test-c: test-tools $(PYTHON)
	cmake -S . -B build/sanitized -DCMAKE_BUILD_TYPE=Debug -DEBB_SANITIZE=address,undefined \
		$(EVERYTHING)
	cmake --build build/sanitized
	$(CTEST) build/sanitized
	set -e; for name in $(basename $(notdir $(wildcard examples/*.c))); do \
		build/sanitized/$$name 8; done

test-python: $(VENV)/package $(VENV)/tools
	$(PYTHON) -m pytest --numprocesses $(JOBS) --dist loadfile
	EBBTIDE_VECTOR_BITS=256 $(PYTHON) -m pytest --numprocesses $(JOBS) tests/python/compile

# Without sanitizers, the longest tests run at full size.
test-clang: test-tools $(PYTHON)
	cmake -S . -B build/clang -DCMAKE_C_COMPILER=$(CLANG) $(EVERYTHING)
	cmake --build build/clang
	$(CTEST) build/clang
	tests/packaging/check-c build/clang

ifeq ($(shell . /etc/os-release 2>/dev/null && echo $$ID $$(uname -m)),debian x86_64)
test-aarch64: test-tools build/arm64/unpacked
	@scripts/install-packages aarch64
	cmake -S . -B build/aarch64 --toolchain cmake/aarch64.cmake -DEBB_TESTS=ON -DEBB_WERROR=ON
	cmake --build build/aarch64
	EBBTIDE_BACKEND=native $(CTEST) build/aarch64
	set -e; for bytes in 16384 65536; do \
		QEMU_PAGESIZE=$$bytes $(CTEST) build/aarch64 --tests-regex backend_native_code; done

test-emulated: wheel-manylinux_2_28_aarch64
	scripts/emulate-wheel $(PYTHON) dist/*aarch64.whl $(EMULATED) pytest
	EBBTIDE_BACKEND=native $(EMULATED)/bin/python -m pytest tests/python/compile/test_scalar_code.py \
		tests/python/compile/test_stencils.py

# qemu aborts if the child of a threaded process starts a thread. Its cache of translations counts
# as resident memory, and only a newer qemu than Debian 12's can bound that. This needs micromamba.
FORKING_TESTS := forked_workers_give or forking_while_threads or \
	failures_are_recorded[processes] or the_same_anywhere[processes]
RESIDENT_TESTS := test_soak or in_flat_memory
test-emulated-all: wheel-manylinux_2_28_aarch64
	$(PYTHON) scripts/requirements.py test > build/emulated.txt
	scripts/emulate-wheel $(PYTHON) dist/*aarch64.whl $(EMULATED) --requirement build/emulated.txt
	micromamba create --yes --quiet --prefix $(abspath build/qemu) --channel conda-forge \
		qemu-execve-aarch64=10
	EBBTIDE_BACKEND=native $(EMULATED)/bin/python -m pytest --numprocesses $(JOBS) --dist loadfile \
		-k 'not ($(FORKING_TESTS) or $(RESIDENT_TESTS))'
	QEMU=$(abspath build/qemu)/bin/qemu-execve-aarch64 QEMU_TB_SIZE=16 EBBTIDE_BACKEND=native \
		$(EMULATED)/bin/python -m pytest -k '$(RESIDENT_TESTS)' tests/python/memory tests/python/sweep
else
test-aarch64 test-emulated test-emulated-all:
	@echo "The AArch64 tests are skipped: they need Debian on x86-64."
endif

test-packages: test-tools $(VENV)/tools
	tests/packaging/check-python $(abspath $(PYTHON))

# The environment is made afresh, so that it follows new releases. This needs micromamba.
test-newest: build-tools
	rm -rf $(NEWEST)
	micromamba create --yes --quiet --prefix $(abspath $(NEWEST)) --channel conda-forge \
		python pip gcc
	micromamba run --prefix $(abspath $(NEWEST)) tests/packaging/check-newest $(JOBS)

wheels: $(addprefix wheel-,$(WHEEL_PLATFORMS))

wheel-%: $(VENV)/wheel-tools
	@scripts/install-packages aarch64
	rm -f dist/*-$*.whl
	scripts/build-wheel $(abspath $(PYTHON)) $* dist

# This needs the right to chroot.
test-bare: wheel-manylinux_2_28_x86_64
	tests/packaging/check-bare $(abspath $(PYTHON)) dist/*x86_64.whl

test-portable: $(VENV)/wheel-tools
	tests/packaging/check-portable $(abspath $(PYTHON)) $(JOBS)

# Real libraries on the package in $(VENV), which suits any later Python. This needs micromamba.
test-ecosystem: $(VENV)/package
	tests/ecosystem/install $(abspath build/ecosystem)
	ln -sfn $(abspath $(VENV))/lib/python3*/site-packages/ebbtide \
		build/ecosystem/lib/python3.12/site-packages/ebbtide
	build/ecosystem/bin/python -m pytest --numprocesses $(JOBS) tests/ecosystem

# Too long for `make test`.
test-threads: test-tools
	cmake -S . -B build/threads -DEBB_SANITIZE=thread -DEBB_TESTS=ON
	cmake --build build/threads --target runtime_concurrency runtime_functions
	$(CTEST) build/threads --tests-regex runtime_

lint: lint-python lint-c

lint-python: $(VENV)/tools
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy python/ebbtide

lint-c: test-tools $(VENV)/tools
	@echo $(CLANG_FORMAT) --dry-run --Werror $(C_FOLDERS)
	@$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)
	cmake -S . -B build/lint $(EVERYTHING) -DEBB_WERROR=OFF
	find $(filter-out tests/packaging,$(C_FOLDERS)) -name '*.c' | \
		xargs -P $(JOBS) -n 8 $(CLANG_TIDY) --quiet -p build/lint --extra-arg=-fno-caret-diagnostics

docs: $(VENV)/package
	$(PYTHON) scripts/requirements.py docs > build/docs.txt
	$(PYTHON) -m pip install --quiet --requirement build/docs.txt
	$(PYTHON) scripts/build_docs.py build/site

demo: $(VENV)/package
	$(PYTHON) examples/lynx_hare.py --plot build/lynx_hare.png

bench: test-tools $(VENV)/package
	@scripts/install-packages bench
	$(PYTHON) -m pip install --quiet threadpoolctl
	bench/install-peers $(PEERS)
	cmake -S . -B build/bench/c -DCMAKE_BUILD_TYPE=Release
	cmake --build build/bench/c --target ebbtide
	$(PYTHON) bench/run.py --peers $(PEERS) --reference $(REFERENCE)

clean:
	rm -rf build $(VENV)

build-tools:
	@scripts/install-packages build

test-tools: build-tools
	@scripts/install-packages test

build/arm64/unpacked: scripts/unpack-packages | build-tools
	scripts/unpack-packages arm64 $(@D) '^lib(cmocka|capstone|zydis|zycore|mpfr|gmp)' \
		libcmocka-dev libcapstone-dev libzydis-dev libmpfr-dev
	@touch $@

$(PYTHON): | build-tools
	"$$(scripts/install-packages python)" -m venv $(VENV)

$(VENV)/package: $(PACKAGE_FILES) | $(PYTHON)
	$(PYTHON) -m pip install --quiet --config-settings build-dir=build/wheel '.[plot]'
	@touch $@

$(VENV)/tools: pyproject.toml | $(PYTHON)
	$(PYTHON) scripts/requirements.py test lint > $@.txt
	$(PYTHON) -m pip install --quiet --requirement $@.txt
	@touch $@

$(VENV)/wheel-tools: pyproject.toml | $(PYTHON)
	$(PYTHON) scripts/requirements.py wheels > $@.txt
	$(PYTHON) -m pip install --quiet --requirement $@.txt
	@touch $@
