# The slow integration tests on real platforms: `make test-platforms`. Included by the Makefile.

AIRFLOW_VENV := .venv-airflow
SPARK35_VENV := .venv-spark35

# Airflow's Spark provider installs a different pyspark, so it cannot share an environment.
AIRFLOW_PACKAGES := apache-airflow==3.4.1 apache-airflow-providers-apache-spark==6.4.0
# The latest Airflow does not support Python 3.15 yet.
AIRFLOW_PYTHON ?= python3.14
# The oldest supported libraries are those of Databricks Runtime 15.4. They need its Python and
# its Java, 17: make test-spark35 SPARK35_JAVA_HOME=...
SPARK35_PYTHON ?= python3.11
SPARK35_JAVA_HOME ?= $(JAVA_HOME)
SPARK35_PACKAGES := 'pyspark==3.5.*' 'delta-spark==3.3.*' 'numpy==1.23.*' 'pandas==1.5.*' \
	'pyarrow==14.*' 'scipy==1.11.*' 'deltalake==0.18.*' choix hypothesis lightgbm pytest \
	scikit-learn xlogit

SEAWEEDFS_ENV := .venv-seaweedfs
OPENSEARCH_ENV ?= .venv-opensearch

.PHONY: test-platforms test-standalone test-drills test-opensearch test-airflow test-spark35

test-platforms: java test-standalone test-drills test-opensearch test-airflow test-spark35

# The tests are skipped if SeaweedFS or Hadoop's S3 connector is unavailable.
test-standalone: $(VENV)/.installed dist
	-command -v weed || test -x $(SEAWEEDFS_ENV)/bin/weed || \
		micromamba create --yes --quiet --prefix $(abspath $(SEAWEEDFS_ENV)) --channel conda-forge seaweedfs
	PATH="$(abspath $(SEAWEEDFS_ENV))/bin:$$PATH" $(BIN)/python -m pytest -m platform tests/platforms/test_standalone.py

test-drills: $(VENV)/.installed dist
	$(BIN)/python -m pytest -m platform --ignore tests/airflow --ignore tests/platforms/test_standalone.py \
		--ignore tests/platforms/test_opensearch.py

test-opensearch: java $(VENV)/.installed
	test -x $(OPENSEARCH_ENV)/bin/opensearch || \
		micromamba create --yes --quiet --prefix $(abspath $(OPENSEARCH_ENV)) --channel conda-forge opensearch
	OPENSEARCH_ENV="$(abspath $(OPENSEARCH_ENV))" $(BIN)/python -m pytest -m platform tests/platforms/test_opensearch.py

test-airflow: $(VENV)/.installed $(AIRFLOW_VENV)/.installed dist
	$(BIN)/python -m pytest -m platform tests/airflow

test-spark35: $(SPARK35_VENV)/.installed
	JAVA_HOME="$(SPARK35_JAVA_HOME)" $(SPARK35_VENV)/bin/python -m pytest

$(AIRFLOW_VENV)/.installed: platforms.mk | $(VENV)/.installed
	$(AIRFLOW_PYTHON) -m venv $(AIRFLOW_VENV)
	$(AIRFLOW_VENV)/bin/python -m pip install --quiet $(AIRFLOW_PACKAGES)
	touch $@

$(SPARK35_VENV)/.installed: platforms.mk setup.py | $(VENV)/.installed
	$(SPARK35_PYTHON) -m venv $(SPARK35_VENV)
	$(SPARK35_VENV)/bin/python -m pip install --quiet --editable '.[plot]' $(SPARK35_PACKAGES)
	touch $@
