.PHONY: soak

soak: configure-release ## 100 million mixed calls on several threads, with flat memory
	cmake --build build/release --target test_soak
	WSPOOL_SOAK_CALLS=100000000 build/release/bin/test_soak
