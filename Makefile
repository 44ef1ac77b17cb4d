BIN := .venv/bin
INSTALL := -c constraints.txt -e .
CONDA := $(shell for tool in micromamba mamba conda; do command -v $$tool && break; done)
# Tests run side by side, one to a core.
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest

.PHONY: book serve pdf test test-book lint lab bench

book: .venv/ready
	@$(BIN)/e2e book

serve: book
	@$(BIN)/e2e serve

pdf: book .venv/with-pdf
	@$(BIN)/e2e pdf

test: .venv/with-dev
	$(PYTEST) -n auto --maxprocesses 4 --dist loadfile

test-book: book .venv/with-dev
	$(PYTEST) -n auto --maxprocesses 4 tests/book

# The notebooks are linted as exported. Some of their imports are there for the student.
lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf _build/lint && $(BIN)/e2e init _build/lint
	$(BIN)/ruff check --isolated --no-respect-gitignore --select F --ignore F401 _build/lint
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: .venv/ready
	$(BIN)/e2e init lab
	PATH="$(CURDIR)/$(BIN):$$PATH" JUPYTER_PREFER_ENV_PATH=1 jupyter lab lab

# qpth asks for NumPy 1, but runs on 2. cvxcovariance would overwrite cvxpy with an older one.
bench: .venv/with-bench
	$(BIN)/python -m pip install --quiet --no-deps qpth cvxcovariance
	$(BIN)/python -m benchmarks $(ONLY) $(PRICES)

# A reader needs none of pyproject.toml's extras. Each is installed when first used.
.venv/with-%: .venv/ready
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[$*]"
	@touch $@

.PHONY: .venv
.venv: .venv/ready

# The marker is written last, so an interrupted set-up is taken up again.
.venv/ready: environment.yml pyproject.toml constraints.txt
	@if $(BIN)/python -m pip --version >/dev/null 2>&1; then \
		$(BIN)/python -m pip install $(INSTALL); \
	elif [ -n "$(CONDA)" ]; then \
		rm -rf .venv && CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
		"$(CONDA)" env create --prefix "$(CURDIR)/.venv" --file environment.yml; \
	elif command -v uv >/dev/null; then \
		rm -rf .venv && uv venv --seed --python ">=3.12" .venv && \
		uv pip install --python $(BIN)/python $(INSTALL); \
	else \
		for python in python3.12 python3.13 python3.14 python3 none; do \
			$$python -c "import sys; sys.exit(sys.version_info < (3, 12))" 2>/dev/null && break; \
		done; \
		if [ $$python = none ]; then \
			echo "Install micromamba, mamba, conda, uv or Python 3.12 or later, then run make again." >&2; \
			exit 1; \
		fi; \
		$$python -m venv --clear .venv && $(BIN)/python -m pip install $(INSTALL); \
	fi
	@touch $@
