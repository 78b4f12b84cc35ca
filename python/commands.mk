PYTHON_PACKAGES = $(BUILD_PACKAGES) git
VENV_PYTHON = $(CURDIR)/build/venv/bin/python

.PHONY: frameworks-env test-frameworks test-numpy-suite bench-frameworks

frameworks-env:
	@scripts/need $(PYTHON_PACKAGES)
	@scripts/frameworks-env tests/python/requirements.txt

test-frameworks: frameworks-env ## test the Python package and its hooks on the real frameworks
	$(VENV_PYTHON) -m pytest -q -rs tests/python $(PYTEST_ARGS)

test-numpy-suite: frameworks-env ## run NumPy's own array and ufunc tests with and without wspool
	$(VENV_PYTHON) tests/python/numpy_suite.py

bench-frameworks: ## time whole NumPy and PyTorch programs beside other allocators
	@scripts/need $(PYTHON_PACKAGES) libjemalloc-dev libgoogle-perftools-dev libmimalloc-dev
	@scripts/frameworks-env bench/frameworks/requirements.txt
	$(VENV_PYTHON) bench/frameworks/compare.py $(BENCH_ARGS)
