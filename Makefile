# Needs only Python 3.10 or later (3.13 at most, for TensorFlow) and make.
PYTHON ?= python3
# TensorFlow 2.15 needs Python 3.10 or 3.11.
OLD_PYTHON ?= $(PYTHON)

.PHONY: sample test test-tf215 test-release lint docs

sample: .venv-demo/ready
	.venv-demo/bin/tfdata-doctor analyze sample_traces/sequential_map

test: .venv/ready
	.venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile

test-tf215: .venv-tf215/ready
	.venv-tf215/bin/pytest -m tensorflow

test-release: .venv/ready
	.venv/bin/pytest release

lint: .venv/ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

docs: .venv-demo/ready
	.venv-demo/bin/python -m release.reference

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet -e .
	touch $@

.venv/ready: pyproject.toml requirements/dev.txt requirements/test.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -e '.[collect,tensorboard,dask]' -r requirements/dev.txt
	touch $@

.venv-tf215/ready: pyproject.toml requirements/tf215.txt requirements/test.txt
	$(OLD_PYTHON) -m venv .venv-tf215
	.venv-tf215/bin/python -m pip install --quiet -e . -r requirements/tf215.txt
	touch $@
