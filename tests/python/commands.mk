.PHONY: frameworks-env test-frameworks test-numpy-suite
VENV_PYTHON = $(CURDIR)/build/venv/bin/python

frameworks-env:
	@scripts/need build-essential cmake ninja-build zlib1g-dev git
	@scripts/frameworks-env tests/python/requirements.txt

test-frameworks: frameworks-env ## test the Python package and its hooks on the real frameworks
	$(VENV_PYTHON) -m pytest -q -rs tests/python $(PYTEST_ARGS)

test-numpy-suite: frameworks-env ## run NumPy's own array and ufunc tests with and without wspool
	$(VENV_PYTHON) tests/python/numpy_suite.py
