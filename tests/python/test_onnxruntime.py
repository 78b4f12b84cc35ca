import os
import re
import subprocess
from pathlib import Path

import pytest
from compiling import INTEGRATIONS, build, output_of


@pytest.fixture
def run_model(tmp_path):
    prefix = Path(os.environ.get("WSPOOL_ONNXRUNTIME_PREFIX", "build/onnxruntime")).absolute()
    header = next(prefix.glob("include/**/onnxruntime_c_api.h"), None)
    if not header:
        pytest.skip(f"no ONNX Runtime C library under {prefix}")
    source = INTEGRATIONS / "onnxruntime" / "run_model.c"
    return build(source, tmp_path, [header.parent], [prefix / "lib" / "libonnxruntime.so"])


@pytest.fixture
def minilm():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def test_a_pretrained_model_gives_the_same_output_on_the_pool(run_model, minilm):
    output = output_of(run_model, minilm)
    assert "the outputs agree" in output
    served = int(re.search(r"served (\d+) buffers", output)[1])
    assert served > 20 * 50, "the 20 runs took their intermediate tensors elsewhere"


def test_out_of_memory_is_a_status_and_not_a_crash(run_model, minilm):
    done = subprocess.run([run_model, minilm, "4"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "bad_alloc" in done.stderr, done.stderr
