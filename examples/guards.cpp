/* Each interface from C++. Everything is given back at the end of its scope. */
#include <cstdio>
#include <wspool/wspool.hpp>

int main() try {
    wsp::Pool pool(wsp::Device("host"));
    wsp::Scratch scratch(pool);
    wsp::TensorCache tensors(pool);
    wsp::Stack stack(pool, 1 << 20);
    wsp::PoolResource resource(pool);

    for (int step = 0; step < 10; step++) {
        wsp::Buffer bytes = pool.alloc(4096);
        wsp::ScratchGuard shared(scratch.get(), 65536);
        wsp::WorkspaceBuffer temporary = wsp::alloc(wsp_workspace_default("host"), 0, 1024);
        wsp::Tensor tensor = tensors.acquire(WSP_FLOAT32, {64, 128}, WSP_ZEROED);
        wsp::StackFrame frame = stack.frame();
        frame.alloc(WSP_FLOAT16, {12, 32, 32}, "scores");
        std::pmr::vector<float> logits(50000, &resource);
    }
    std::printf("peak: %d bytes live\n", static_cast<int>(pool.stats().peak_live_bytes));
} catch (const wsp::Error &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
