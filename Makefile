# `make setup` installs what is missing and leaves the package, built for release, in .venv/. The others imply it.

PYTHON ?= $(shell scripts/find-python.sh 11)
# The newest JAX needs a newer Python, and gets an environment of its own.
NEWER_PYTHON ?= $(shell scripts/find-python.sh 12)
PYTEST_FLAGS ?= -q --numprocesses=auto --maxprocesses=4 --dist=loadfile --timeout=900

BIN := .venv/bin
WHEELS := target/wheel
SOURCES := Cargo.toml Cargo.lock build.rs pyproject.toml scripts/build_wheel.py \
	$(shell find src crates pjrt_c_api python -type f ! -name '*.pyc')
# Starts a command that runs on real GPUs where there are any, and otherwise on the simulated $(1).
gpus_or = PJRT_ROCM_SIMULATE=$${PJRT_ROCM_SIMULATE:-$$($(BIN)/python -c \
	'import pjrt_rocm; print("" if pjrt_rocm.has_gpu() else "$(1)")')} JAX_PLATFORMS=rocm,cpu

.PHONY: setup demo wheel test test-rust test-oldest test-newest test-installs lint conformance bench bench-code bindings clean
.PHONY: judges replay bench-simulator test-packages
.DELETE_ON_ERROR:
.NOTPARALLEL:
.SECONDARY:

setup: .venv/package

demo: setup
	$(BIN)/python examples/train_transformer.py

wheel: setup
	rm -f dist/pjrt_rocm-*.whl
	mkdir -p dist
	cp $(WHEELS)/*.whl dist/

test: test-rust test-oldest test-newest

test-packages:
	scripts/install-system-packages.sh test

test-rust: setup test-packages
	cargo test --workspace --locked --no-fail-fast

test-oldest: setup test-packages .venv/group-test .venv/group-tools .venv/triton-3.5.1 .venv/jax-triton
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

ifeq ($(NEWER_PYTHON),)
test-newest:
	@echo "SKIPPED: the tests on the newest JAX, which needs Python 3.12 or later. Set NEWER_PYTHON to one."
else
test-newest: test-packages .venv-newest/package
	.venv-newest/bin/python -m pytest $(PYTEST_FLAGS) -m 'not once' --ignore=tests/simulator
endif

# Fresh environments on every Python, a build from git, and AMD's plugin beside ours. Slow, and downloads much.
test-installs: setup .venv/group-test
	$(BIN)/python -m pytest -v tests/packaging/installs.py

lint: .venv/group-lint
	scripts/install-system-packages.sh build
	cargo fmt --all --check
	cargo fmt --check --manifest-path examples/rust_client/Cargo.toml
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy

# STABLEHLO_TESTS names StableHLO's test programs, and JAX_TESTS the `tests` folder of a checkout of JAX.
PALLAS_TARGETS ?= gfx942,gfx1201
JOBS ?= $(shell nproc)
# Some of JAX's tests need eight devices, and one fills their memory. The journal goes when the wheel is built again.
JAX_TEST_GPUS ?= $(shell printf ',gfx942@4GiB%.0s' 1 2 3 4 5 6 7 8 | cut -c2-)
CONFORMANCE_TARGETS ?= gfx906,gfx942,gfx1030,gfx1151,gfx1201
conformance: setup test-packages .venv/group-conformance judges
	$(if $(STABLEHLO_TESTS),,@echo "SKIPPED: StableHLO's test programs. Set STABLEHLO_TESTS to them.")
	$(if $(JAX_TESTS),,@echo "SKIPPED: JAX's own tests. Set JAX_TESTS to their folder.")
	status=0; export PJRT_ROCM_SANITIZE=strict XLA_PYTHON_CLIENT_ALLOCATOR=platform; \
	$(if $(STABLEHLO_TESTS),$(call gpus_or,$(CONFORMANCE_TARGETS)) \
		$(BIN)/python conformance/stablehlo.py $(STABLEHLO_TESTS) || status=1;) \
	for suite in algorithms.py harnesses.py libraries.py; do \
		$(call gpus_or,gfx942) $(BIN)/python conformance/$$suite || status=1; \
	done; \
	$(if $(JAX_TESTS),$(call gpus_or,$(JAX_TEST_GPUS)) $(BIN)/python conformance/jax_tests.py $(JAX_TESTS) \
		--jobs $(JOBS) --journal $(WHEELS)/jax_tests.jsonl || status=1;) \
	$(call gpus_or,$(PALLAS_TARGETS)) $(BIN)/python conformance/bundled_kernels.py || status=1; \
	$(if $(JAX_TESTS),$(BIN)/python conformance/jax_multiprocess.py $(JAX_TESTS) || status=1;) \
	INEXACT_PROGRAMS=0..500 $(BIN)/python -m pytest $(PYTEST_FLAGS) tests/compiler/test_same_bits.py || status=1; \
	LINALG_EVERY_SIZE=1 $(BIN)/python -m pytest $(PYTEST_FLAGS) tests/operations/test_linalg_accuracy.py || status=1; \
	RANDOM_PROGRAMS=0..2000 cargo test --release --locked --package=pjrt-rocm-random-programs || status=1; \
	exit $$status

# Other compilers' kernels on every simulated target. `make test` takes one target of each family.
judges: setup test-packages .venv/group-test .venv/group-tools .venv/triton-3.5.1
	JUDGE_EVERY_TARGET=1 $(BIN)/python -m pytest $(PYTEST_FLAGS) tests/simulator

bench-simulator: setup test-packages .venv/group-tools
	PYTHONPATH=tests $(BIN)/python benchmarks/simulator_speed.py

# Checks the workloads, then times them on what the machine has: an AMD GPU, or the rig on an NVIDIA one.
bench: setup
	$(call gpus_or,gfx942) $(BIN)/python benchmarks/measure.py --check
	$(call gpus_or,gfx942) $(BIN)/python benchmarks/measure.py --check --models
	@if $(BIN)/python -c 'import pjrt_rocm; exit(not pjrt_rocm.has_gpu())'; then \
		JAX_PLATFORMS=rocm $(BIN)/python benchmarks/measure.py --time target/times.json && \
		JAX_PLATFORMS=rocm $(BIN)/python benchmarks/measure.py --time target/models.json --models && \
		JAX_PLATFORMS=rocm $(BIN)/python benchmarks/measure.py --time target/factorisations.json --factorisations; \
	elif nvidia-smi >/dev/null 2>&1; then \
		$(MAKE) --no-print-directory .venv-rig/created && benchmarks/rig/compare.sh .venv-rig/bin/python && \
		benchmarks/rig/compare.sh .venv-rig/bin/python --models && \
		benchmarks/rig/compare.sh .venv-rig/bin/python --factorisations; \
	else \
		echo "SKIPPED: the timings, which need a GPU. \`make bench-code\` measures the AMD code without one."; \
	fi

bench-code: setup .venv/group-tools
	status=0; \
	for script in registers.py "registers.py --models" "registers.py --factorisations" traffic.py against_triton.py against_iree.py; do \
		PJRT_ROCM_SIMULATE=gfx942 JAX_PLATFORMS=rocm $(BIN)/python benchmarks/$$script || status=1; \
	done; \
	exit $$status

# BASE is the plugin's library from another build.
replay: setup
	$(BIN)/python benchmarks/replay.py $(BASE) target/release/libpjrt_rocm.so $(REPLAY_FLAGS)

.venv-rig/created:
	$(NEWER_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'jax[cuda13]' torch
	touch $@

bindings:
	pjrt_c_api/generate.sh
	crates/handlers/generate.sh

clean:
	rm -rf .venv .venv-newest .venv-rig dist target

$(WHEELS)/built: $(SOURCES) | .venv/created
	scripts/install-system-packages.sh build
	cargo build --release --locked --package=pjrt-rocm --package=pjrt-rocm-simulator
	rm -rf $(WHEELS)
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir $(WHEELS) .
	touch $@

.venv/created:
	@[ -n "$(PYTHON)" ] || { echo "Install Python 3.11 or later, with its venv module (Debian: python3-venv)."; exit 1; }
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --upgrade pip
	touch $@

.venv-newest/group-newest: pyproject.toml | .venv/created
	$(NEWER_PYTHON) -m venv $(@D)
	$(BIN)/pip --python $(@D)/bin/python install --quiet --group newest
	touch $@

.venv/group-%: pyproject.toml | .venv/created
	$(BIN)/pip install --quiet --group oldest --group $*
	touch $@

# The last Triton that compiles for gfx10.
.venv/triton-3.5.1: | .venv/created
	$(BIN)/pip install --quiet --no-deps --target $@ triton==3.5.1

# Two releases that work together on AMD's GPUs.
.venv/jax-triton: | .venv/created
	$(BIN)/pip install --quiet --no-deps --target $@ jax-triton==0.3.1 triton==3.6.0 absl-py

.venv/package: .venv/group-examples
.venv-newest/package: .venv-newest/group-newest
.venv/package .venv-newest/package: $(WHEELS)/built
	$(BIN)/pip --python $(@D)/bin/python install --quiet --force-reinstall --no-deps $(WHEELS)/*.whl
	touch $@
