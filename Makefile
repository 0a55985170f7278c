PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
DATA ?= ../shared/data

.PHONY: demo test lint dist bench prior terms accounts robustness paper java clean

demo: java $(VENV)/.installed
	$(BIN)/coarsenrank simulate lake/shop --set form=shop --catalogue lake/products --overwrite
	$(BIN)/coarsenrank run conf/shop.yaml

test: java lint
	$(BIN)/pytest

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The zip is for spark-submit --py-files. It holds the package and the pure-Python libraries that
# a job imports; NumPy, SciPy, pandas and pyarrow must be on the cluster.
dist: $(VENV)/.installed
	rm -rf build dist
	$(BIN)/python -m build --wheel --outdir dist .
	$(BIN)/pip install --quiet --no-deps --no-compile --target build/zip dist/*.whl PyYAML sqlglot tqdm wcwidth
	find build/zip -name '*.so' -delete
	cd build/zip && $(abspath $(BIN))/python -m zipfile -c ../../dist/coarsenrank.zip coarsenrank yaml sqlglot tqdm wcwidth

# All timing tables, or some: make bench BENCH_ARGS="sql jobs --scale 0.1"
bench: java $(VENV)/.installed
	$(BIN)/python -m benchmarks.performance $(BENCH_ARGS)

terms: $(VENV)/.installed
	$(BIN)/python -m benchmarks.terms --data $(DATA)

prior: $(VENV)/.installed
	$(BIN)/python -m benchmarks.prior --data $(DATA)

accounts: $(VENV)/.installed
	$(BIN)/python -m benchmarks.accounts --data $(DATA)

robustness: $(VENV)/.installed
	$(BIN)/python -m benchmarks.robustness

paper: $(VENV)/.installed
	$(BIN)/python -m benchmarks.paper $(DATA)

$(VENV)/.installed: setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { \
		echo "Spark needs Java 25, 21 or 17: apt install default-jre-headless, or brew install openjdk@25" >&2; \
		exit 1; }

clean:
	rm -rf build dist results

include platforms.mk
