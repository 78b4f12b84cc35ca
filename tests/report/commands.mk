.PHONY: test-report

test-report: configure-release build/report-venv/installed ## test the report's page in Chromium
	@scripts/need chromium
	cmake --build build/release --target wspool_cli
	WSPOOL=$(abspath build/release/bin/wspool) build/report-venv/bin/pytest -q tests/report

build/report-venv/installed: tests/report/requirements.txt
	@scripts/need python3 python3-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	@touch $@
