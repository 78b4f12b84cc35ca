# ONNX Runtime's wheel has no headers, so its C library comes from conda-forge.
export WSPOOL_ONNXRUNTIME_PREFIX ?= $(CURDIR)/build/onnxruntime

$(WSPOOL_ONNXRUNTIME_PREFIX)/lib/libonnxruntime.so:
	@if command -v micromamba >/dev/null; then \
	    micromamba create -q -y -p $(WSPOOL_ONNXRUNTIME_PREFIX) --override-channels \
	        -c conda-forge 'onnxruntime-cpp>=1.23=*cpu*'; \
	else echo "no micromamba, so ONNX Runtime is not installed" >&2; fi

test-frameworks: $(WSPOOL_ONNXRUNTIME_PREFIX)/lib/libonnxruntime.so
