FUZZ_SECONDS ?= 5
FUZZ_TARGETS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))

.PHONY: fuzz
fuzz: ## run each libFuzzer target for FUZZ_SECONDS; failing inputs go to build/fuzz
	@scripts/need $(BUILD_PACKAGES) clang libclang-rt-dev
	@cmake --preset asan -B build/fuzz --log-level=NOTICE -DCMAKE_C_COMPILER=clang \
	    -DWSPOOL_SANITIZE=fuzzer-no-link,address,undefined >/dev/null
	@cmake --build build/fuzz --target fuzzers
	@for name in $(FUZZ_TARGETS); do \
	    log=build/fuzz/$$name.log; \
	    mkdir -p build/fuzz/corpus/$$name; \
	    build/fuzz/bin/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -timeout=20 -close_fd_mask=3 \
	        -artifact_prefix=build/fuzz/$$name- build/fuzz/corpus/$$name \
	        $$(ls -d tests/fuzz/seeds/$$name 2>/dev/null) 2>$$log || { tail -n 60 $$log; exit 1; }; \
	    echo "$$name: $$(tail -n 1 $$log)"; \
	done
