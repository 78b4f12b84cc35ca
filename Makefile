# Everyday commands. CMake does the building; scripts/need installs missing Debian packages.
PREFIX ?= /usr/local
BUILD_PACKAGES = build-essential cmake ninja-build pkg-config libopenblas-dev libdlpack-dev zlib1g-dev libjansson-dev
TEST_PACKAGES = pocl-opencl-icd ocl-icd-opencl-dev valgrind python3

.PHONY: help demo test sanitize install

help: ## list these commands
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' $(MAKEFILE_LIST) | awk -F'|' '{printf "make %-17s %s\n", $$1, $$2}'

configure-%:
	@scripts/need $(BUILD_PACKAGES)
	@cmake --preset $* --log-level=NOTICE >/dev/null

demo: configure-release ## run a small network on pooled memory and on malloc
	@cmake --build build/release --target demo
	@build/release/bin/demo

test: ## build and run the tests
	@scripts/need $(TEST_PACKAGES)
	@$(MAKE) -s configure-release
	cmake --build build/release
	ctest --test-dir build/release --output-on-failure -j2

sanitize: configure-asan configure-tsan ## the tests under ASan, UBSan and TSan
	cmake --build build/asan
	ctest --test-dir build/asan --output-on-failure -j2
	cmake --build build/tsan --target threads_tests
	ctest --test-dir build/tsan --output-on-failure -L threads

install: ## install under PREFIX
	cmake -S . -B build/install && cmake --build build/install
	cmake --install build/install --prefix $(PREFIX)

include $(wildcard */commands.mk tests/*/commands.mk)
