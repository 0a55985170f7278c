"""Package definition. Tool settings are in pyproject.toml."""

from setuptools import find_packages, setup

# Delta supports only certain Spark releases, so the two are pinned as a pair.
SPARK = ["pyspark==4.3.0", "delta-spark==4.5.0", "pandas>=2.2"]
OPENSEARCH = ["opensearch-py>=3.2"]
PLOT = ["matplotlib>=3.7"]
DEV = [
    "build",
    "choix",
    "databricks-bundles",
    "deltalake",
    "hypothesis",
    "lightgbm",
    "mypy",
    "playwright",
    "polars",
    "psutil",
    "pyspark[connect]",
    "pytest",
    "ruff",
    "scikit-learn",
    "types-PyYAML",
    "xlogit",
]

setup(
    name="coarsenrank",
    description="Rankings you can trust from huge, noisy click, purchase and vote logs",
    license="Apache-2.0",
    python_requires=">=3.11",
    package_dir={"": "lib"},
    packages=find_packages("lib"),
    package_data={"coarsenrank": ["py.typed", "results/report/templates/*"]},
    install_requires=[
        "numpy>=1.23",
        "pandas>=1.5",
        "pyarrow>=14.0.1",
        "scipy>=1.11",
        "Jinja2>=3.0",
        "openpyxl>=3.1",
        "PyYAML>=6",
        "sqlglot>=27",
        "tqdm>=4.64",
        "wcwidth>=0.2",
    ],
    extras_require={
        "spark": SPARK,
        "opensearch": OPENSEARCH,
        "plot": PLOT,
        "dev": SPARK + OPENSEARCH + PLOT + DEV,
    },
    entry_points={"console_scripts": ["coarsenrank = coarsenrank.cli:main"]},
)
