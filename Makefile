PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# maturin and nvcc are kept apart, since torch pins other versions of nvcc's packages.
TOOLS := $(VENV)/tools/bin
OLDEST := $(VENV)/oldest
ADAPTER_TESTS := $(addprefix testing/,circuits cli gradients gram jax_calls pennylane_plugin qiskit_adapters test_exported.py)
# One set of flags for every cargo command, so that the dependencies are compiled once.
CARGO_FLAGS := --release --workspace
EXPECTS_GPU := [ "$$QDP_REQUIRE_GPU" = 1 ] || $(BIN)/python -c 'import qumat_qdp; exit(not qumat_qdp.is_cuda_available())'

export PYO3_PYTHON := $(abspath $(BIN)/python)

.PHONY: run setup test test-oldest lint wheel gpu-kit
.DELETE_ON_ERROR:

run: setup  ## Encode scikit-learn's digits
	$(BIN)/qdp encode examples/data/digits.csv --label digit -o states.npy

setup: $(VENV)/made  ## Build QDP into .venv, in place
	VIRTUAL_ENV=$(abspath $(VENV)) $(TOOLS)/maturin develop --release --extras plot

test: setup $(VENV)/has-test  ## Run the Rust and Python tests
	cargo test $(CARGO_FLAGS) -- $$($(EXPECTS_GPU) && echo --include-ignored)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses logical --maxprocesses 8 --dist worksteal -m "not alone"
	$(BIN)/python -m pytest -m alone

test-oldest: setup $(VENV)/has-oldest  ## Run the adapters' tests with the oldest libraries that QDP admits
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip compile --quiet --all-extras --no-deps --resolution lowest-direct pyproject.toml > $(OLDEST)/pins.txt
	$(BIN)/uv pip install --quiet --python $(OLDEST)/bin/python --requirements $(OLDEST)/pins.txt --group test
	cp -r $(VENV)/lib/*/site-packages/quantum_data_plane* $(OLDEST)/lib/*/site-packages/
	OMP_NUM_THREADS=1 $(OLDEST)/bin/python -m pytest --numprocesses logical --maxprocesses 8 -m "not alone" $(ADAPTER_TESTS)

lint: setup $(VENV)/has-test $(VENV)/has-lint  ## Run the linters and mypy
	cargo fmt --all --check
	QDP_CUDA_ARCHS=none cargo clippy $(CARGO_FLAGS) --all-targets --all-features -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# zig links against an old glibc on any machine.
wheel: $(VENV)/has-wheel THIRD-PARTY-LICENSES.txt  ## Build a wheel for other machines into dist/
	rm -f dist/*.whl
	QDP_CUDA_ARCHS=$${QDP_CUDA_ARCHS:-all} CARGO_ZIGBUILD_PYTHON_PATH=$(PYO3_PYTHON) \
		$(TOOLS)/maturin build --release --zig --compatibility manylinux_2_28 --out dist

gpu-kit: $(VENV)/made  ## Put a wheel and the Rust tests into dist/, for testing/on_gpu.sh
	rm -f dist/*.whl dist/test-*
	$(TOOLS)/maturin build --release --out dist
	cargo test $(CARGO_FLAGS) --no-run
	cargo test $(CARGO_FLAGS) --no-run --color never 2>&1 | sed -n 's/^ *Executable.*(\(.*\))/\1/p' | \
		while read -r test; do cp "$$test" "dist/test-$$(basename "$${test%-*}")"; done

# Each linked crate's own files, whole. Licence bundlers leave out the NOTICE files that Apache-2.0 asks for.
THIRD-PARTY-LICENSES.txt: Cargo.lock
	cargo vendor --quiet --locked --respect-source-config --versioned-dirs target/vendor
	cargo tree --package qdp-python --edges normal,no-proc-macro --prefix none --no-dedupe --format '{p} {l} {r}' \
		> target/linked.txt
	cd target/vendor && grep -v ^qdp- ../linked.txt | sort -u | while read -r name version terms; do \
		printf '\n\n# %s\n\n' "$$name $$version: $$terms"; \
		find "$$name-$${version#v}" -type f | grep -iE '/(licen[cs]e|notice|copying|copyright)[^/]*$$' | sort | \
			xargs --no-run-if-empty tail --verbose --lines +1; \
	done > ../../$@

$(VENV)/made: pyproject.toml
	$(PYTHON) -m venv $(VENV) $(VENV)/tools
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('$<', 'rb'))['build-system']['requires'], sep='\n')" \
		> $(VENV)/tools/requirements.txt
	$(TOOLS)/python -m pip install --quiet --requirement $(VENV)/tools/requirements.txt
	touch $@

$(VENV)/has-%: $(VENV)/made
	$(BIN)/python -m pip install --quiet --no-compile --group $*
	touch $@
