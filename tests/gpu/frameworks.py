"""PyTorch and CuPy on a real GPU: each program must print the same with and without wspool."""

import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

HAS_GPU = {
    "torch": "import torch; assert torch.cuda.is_available()",
    "cupy": "import cupy; assert cupy.cuda.runtime.getDeviceCount()",
}
HOOKS = {"torch": "torch_cuda", "cupy": "cupy"}


class Frameworks(unittest.TestCase):
    def python(self, *words):
        return subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=240)

    def assert_same_output(self, framework, source):
        if self.python("-c", HAS_GPU[framework]).returncode:
            self.skipTest(f"{framework} is absent or sees no GPU")
        proof = f"""
            import sys
            if "wspool" in sys.modules:
                assert sys.modules["wspool"].hooks.served()["{HOOKS[framework]}"] > 0
        """
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "script.py")
            script.write_text(
                f"import {framework}" + "".join(map(textwrap.dedent, (source, proof)))
            )
            plain, pooled = self.python(script), self.python("-m", "wspool", "run", script)
        self.assertEqual(plain.returncode, 0, plain.stderr)
        self.assertEqual(pooled.returncode, 0, pooled.stderr)
        self.assertEqual(pooled.stdout, plain.stdout)

    def test_torch_trains_to_the_same_loss(self):
        source = """
            torch.manual_seed(0)
            layers = [torch.nn.Linear(512, 512), torch.nn.GELU(), torch.nn.Linear(512, 1)]
            model = torch.nn.Sequential(*layers).cuda()
            optimizer = torch.optim.Adam(model.parameters())
            for step in range(30):
                optimizer.zero_grad()
                loss = model(torch.randn(256 + step, 512, device="cuda")).square().mean()
                loss.backward()
                optimizer.step()
            print(f"{loss.item():.4f}", torch.cuda.max_memory_allocated() > 0)
        """
        self.assert_same_output("torch", source)

    def test_torch_record_stream_protects_a_freed_tensor(self):
        source = """
            side = torch.cuda.Stream()
            for _ in range(5):
                first = torch.ones(1 << 20, device="cuda")
                side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(side):
                    torch.cuda._sleep(50_000_000)
                    total = first.sum()
                first.record_stream(side)
                del first
                second = torch.zeros(1 << 20, device="cuda")
                torch.cuda.synchronize()
                print(total.item())
        """
        self.assert_same_output("torch", source)

    def test_torch_graph_replays_after_empty_cache(self):
        source = """
            x = torch.ones(1 << 20, device="cuda")
            (x * 2 + 1).sum()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                y = (x * 2 + 1).sum()
            torch.cuda.empty_cache()
            later = torch.zeros(1 << 22, device="cuda")
            x.fill_(3)
            graph.replay()
            print(y.item(), later.sum().item())
        """
        self.assert_same_output("torch", source)

    def test_torch_goes_on_after_running_out(self):
        source = """
            try:
                torch.empty(1 << 42, dtype=torch.uint8, device="cuda")
            except torch.cuda.OutOfMemoryError:
                print("out of memory")
            print(torch.ones(1000, device="cuda").sum().item())
        """
        self.assert_same_output("torch", source)

    def test_cupy_computes_on_short_lived_streams(self):
        source = """
            totals = []
            for i in range(300):
                with cupy.cuda.Stream(non_blocking=True):
                    totals.append((cupy.arange(1 << 16) * i + 1).sum())
            cupy.cuda.Device().synchronize()
            print(sum(map(int, totals)))
        """
        self.assert_same_output("cupy", source)

    def test_cupy_graph_replays(self):
        source = """
            with cupy.cuda.Stream(non_blocking=True) as stream:
                x = cupy.ones(1 << 20)
                x * 2 + 1
                stream.begin_capture()
                y = x * 2 + 1
                graph = stream.end_capture()
                x.fill(3)
                graph.launch(stream)
                print(float(y.sum()))
        """
        self.assert_same_output("cupy", source)

    def test_cupy_goes_on_after_running_out(self):
        source = """
            try:
                cupy.empty(1 << 42, dtype="u1")
            except cupy.cuda.memory.OutOfMemoryError:
                print("out of memory")
            print(int(cupy.ones(1000).sum()))
        """
        self.assert_same_output("cupy", source)


if __name__ == "__main__":
    unittest.main()
