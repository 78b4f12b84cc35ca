BENCH_PACKAGES = libjemalloc-dev libgoogle-perftools-dev libmimalloc-dev python3 \
                 pocl-opencl-icd ocl-icd-opencl-dev

.PHONY: bench bench-build

bench: bench-build build/mimalloc3 ## measure, and update docs/benchmarks.md (SECTIONS="time held")
	python3 bench/run.py --write $(SECTIONS)

bench-build:
	@scripts/need $(BUILD_PACKAGES) $(BENCH_PACKAGES)
	@cmake -S . -B build/bench -G Ninja -DWSPOOL_BENCH=ON -DWSPOOL_OPS=OFF --log-level=NOTICE >/dev/null
	@cmake --build build/bench
	@cmake --install build/bench --prefix build/bench/prefix >/dev/null

# Debian has only mimalloc 2.
build/mimalloc3:
	@micromamba create -q -y -p $(abspath $@) -c conda-forge 'mimalloc=3' >/dev/null || \
	    echo "measuring without mimalloc 3, which micromamba would install"
