.PHONY: test-report report-images

test-report: configure-release build/report-venv/installed ## test the report's page in Chromium
	@scripts/need chromium
	cmake --build build/release --target wspool_cli
	WSPOOL=$(abspath build/release/bin/wspool) build/report-venv/bin/pytest -q tests/report

report-images: build/report-venv/installed ## record the pictures of the report in docs/images
	@scripts/need chromium $(BUILD_PACKAGES) python3-dev
	build/report-venv/bin/pip install -q . numpy
	cd docs/images && $(CURDIR)/build/report-venv/bin/python -m wspool run \
	    --trace $(CURDIR)/build/train.csv --report $(CURDIR)/build/train.html train.py
	build/report-venv/bin/python tests/report/screenshot.py build/train.html docs/images

build/report-venv/installed: tests/report/requirements.txt
	@scripts/need python3 python3-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	@touch $@
