PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# maturin and nvcc are kept apart, since torch pins other versions of nvcc's packages.
TOOLS := $(VENV)/tools/bin
# One set of flags for every cargo command, so that the dependencies are compiled once.
CARGO_FLAGS := --release --workspace

export PYO3_PYTHON := $(abspath $(BIN)/python)

.PHONY: run setup test lint wheel gpu-kit

run: setup  ## Encode scikit-learn's digits
	$(BIN)/qdp encode examples/data/digits.csv --label digit -o states.npy

setup: $(VENV)/made  ## Build QDP into .venv, in place
	VIRTUAL_ENV=$(abspath $(VENV)) $(TOOLS)/maturin develop --release --extras plot

test: setup $(VENV)/has-test  ## Run the Rust and Python tests
	cargo test $(CARGO_FLAGS)
	$(BIN)/python -m pytest

lint: setup $(VENV)/has-test $(VENV)/has-lint  ## Run the linters and mypy
	cargo fmt --all --check
	QDP_CUDA_ARCHS=90 cargo clippy $(CARGO_FLAGS) --all-targets --all-features -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

wheel: $(VENV)/made  ## Build a wheel into dist/
	$(TOOLS)/maturin build --release --out dist

gpu-kit: wheel  ## Put the Rust tests beside the wheel, for testing/on_gpu.sh
	cargo test $(CARGO_FLAGS) --no-run 2>&1 | sed -n 's/^ *Executable.*(\(.*\))/\1/p' | \
		while read -r test; do cp "$$test" "dist/test-$$(basename "$${test%-*}")"; done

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
