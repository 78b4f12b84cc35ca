// Kernels, a graph and cuBLAS on pooled memory, on a real GPU.
#include "check.h"

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <vector>
#include <wspool/scratch.h>
#include <wspool/streams.h>

namespace {

constexpr unsigned kCount = 1 << 20, kThreads = 256;
constexpr size_t kBytes = kCount * sizeof(unsigned);

// Keeps the stream busy, so that the host runs well ahead of what follows.
__global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;)
        continue;
}

__global__ void ramp(unsigned *out, unsigned start) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = start + i;
}

__global__ void triple(unsigned *out, const unsigned *in) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = 3 * in[i];
}

void queue_delay(cudaStream_t stream) {
    spin<<<1, 1, 0, stream>>>(20000000);
}

void queue_ramp(cudaStream_t stream, void *out, unsigned start) {
    CHECK(out);
    ramp<<<kCount / kThreads, kThreads, 0, stream>>>(static_cast<unsigned *>(out), start);
    CHECK_OK(cudaGetLastError());
}

// Writes 3 * (start + i) by way of a temporary, which it frees at once.
void queue_tripled_ramp(wsp_shared *shared, cudaStream_t stream, void *out, unsigned start) {
    void *temporary = wsp_shared_alloc(shared, kBytes, stream);
    queue_ramp(stream, temporary, start);
    triple<<<kCount / kThreads, kThreads, 0, stream>>>(static_cast<unsigned *>(out),
                                                       static_cast<unsigned *>(temporary));
    CHECK_OK(wsp_shared_free(shared, temporary));
}

void check_ramp(const void *ptr, unsigned start, unsigned factor) {
    std::vector<unsigned> values(kCount);
    CHECK_OK(cudaDeviceSynchronize());
    CHECK_OK(cudaMemcpy(values.data(), ptr, kBytes, cudaMemcpyDefault));
    for (unsigned i = 0; i < kCount; i++)
        CHECK_EQ(values[i], factor * (start + i));
}

struct Gpu {
    wsp_device *device = nullptr;
    wsp_shared *shared = nullptr;
    cudaStream_t streams[4] = {};

    Gpu() {
        if (wsp_device_open("cuda:0", &device))
            return;
        CHECK_OK(wsp_shared_create(device, nullptr, &shared));
        for (cudaStream_t &stream : streams)
            CHECK_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    }

    ~Gpu() {
        if (!device)
            return;
        CHECK_OK(wsp_shared_destroy(shared));
        wsp_device_close(device);
        for (cudaStream_t stream : streams)
            CHECK_OK(cudaStreamDestroy(stream));
    }

    wsp_pool *pool_on(cudaStream_t stream) const {
        wsp_pool_options options = {};
        options.struct_size = sizeof options;
        options.stream = stream;
        wsp_pool *pool = nullptr;
        CHECK_OK(wsp_pool_create(device, &options, &pool));
        return pool;
    }
};

} // namespace

#define NEED_GPU(gpu)                                                                              \
    Gpu gpu;                                                                                       \
    if (!(gpu).device)                                                                             \
    SKIP(wsp_last_error())

TEST(kernels_on_four_streams_give_right_results_with_temporaries_freed_early) {
    NEED_GPU(gpu);
    void *results[32];
    for (unsigned i = 0; i < 32; i++) {
        cudaStream_t stream = gpu.streams[i % 4];
        queue_delay(stream);
        CHECK(results[i] = wsp_shared_alloc(gpu.shared, kBytes, stream));
        queue_tripled_ramp(gpu.shared, stream, results[i], 1000 * i);
    }
    for (unsigned i = 0; i < 32; i++) {
        check_ramp(results[i], 1000 * i, 3);
        CHECK_OK(wsp_shared_free(gpu.shared, results[i]));
    }
}

TEST(a_late_kernel_on_another_stream_does_not_damage_the_next_buffer) {
    NEED_GPU(gpu);
    for (int round = 0; round < 4; round++) { // the first rounds grow, which can be slow
        void *first = wsp_shared_alloc(gpu.shared, kBytes, gpu.streams[0]);
        CHECK_OK(wsp_shared_use_on_stream(gpu.shared, first, gpu.streams[1]));
        queue_delay(gpu.streams[1]);
        queue_ramp(gpu.streams[1], first, 7);
        CHECK_OK(wsp_shared_free(gpu.shared, first));
        void *second = wsp_shared_alloc(gpu.shared, kBytes, gpu.streams[0]);
        queue_ramp(gpu.streams[0], second, 99);
        check_ramp(second, 99, 1);
        CHECK_OK(wsp_shared_free(gpu.shared, second));
    }
}

TEST(a_graph_that_allocated_in_its_capture_replays_after_a_trim) {
    NEED_GPU(gpu);
    cudaStream_t stream = gpu.streams[0];
    void *result = wsp_shared_alloc(gpu.shared, kBytes, stream);
    queue_tripled_ramp(gpu.shared, stream, result, 0); // loads the kernels
    wsp_graph *memory = nullptr;
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    CHECK_OK(wsp_shared_capture_begin(gpu.shared, stream, &memory));
    CHECK_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    queue_tripled_ramp(gpu.shared, stream, result, 5);
    CHECK_OK(cudaStreamEndCapture(stream, &graph));
    CHECK_OK(wsp_capture_end(memory));
    CHECK_OK(cudaGraphInstantiateWithFlags(&runnable, graph, 0));

    CHECK_OK(wsp_shared_trim(gpu.shared, 0));
    void *later = wsp_shared_alloc(gpu.shared, kBytes, stream);
    queue_ramp(stream, later, 42);
    CHECK_OK(cudaGraphLaunch(runnable, stream));
    check_ramp(result, 5, 3);
    check_ramp(later, 42, 1);
    CHECK_OK(cudaGraphExecDestroy(runnable));
    CHECK_OK(cudaGraphDestroy(graph));
    CHECK_OK(wsp_graph_release(memory));
    CHECK_OK(wsp_shared_free(gpu.shared, result));
    CHECK_OK(wsp_shared_free(gpu.shared, later));
}

TEST(cublas_multiplies_on_a_pooled_workspace_that_grows) {
    NEED_GPU(gpu);
    // A long inner dimension is where cuBLAS splits the work and so needs its workspace.
    constexpr int n = 32, k = 8192;
    std::vector<float> a(n * k), product(n * n);
    for (size_t i = 0; i < a.size(); i++)
        a[i] = static_cast<float>(i % 5);
    wsp_pool *pool = gpu.pool_on(gpu.streams[0]);
    wsp_scratch *scratch = nullptr;
    CHECK_OK(wsp_scratch_create(pool, 256, &scratch));
    auto *in = static_cast<float *>(wsp_alloc(pool, a.size() * sizeof(float)));
    auto *out =
        static_cast<float *>(wsp_alloc_with(pool, sizeof(float[n][n]), 0, WSP_ZEROED, nullptr));
    CHECK(in && out);
    CHECK_OK(
        cudaMemcpyAsync(in, a.data(), a.size() * sizeof(float), cudaMemcpyDefault, gpu.streams[0]));

    cublasHandle_t blas;
    const float one = 1;
    CHECK_OK(cublasCreate(&blas));
    CHECK_OK(cublasSetStream(blas, gpu.streams[0]));
    for (size_t bytes : {4 * MIB, 12 * MIB, 32 * MIB}) {
        void *workspace = wsp_scratch_get(scratch, bytes);
        CHECK(workspace);
        CHECK_OK(cublasSetWorkspace(blas, workspace, bytes));
        queue_delay(gpu.streams[0]);
        CHECK_OK(
            cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, n, n, k, &one, in, n, in, n, &one, out, n));
    }
    CHECK_OK(cudaDeviceSynchronize());
    CHECK_OK(cudaMemcpy(product.data(), out, sizeof(float[n][n]), cudaMemcpyDefault));
    for (int cell = 0; cell < n * n; cell++) {
        float sum = 0; // small integers, so exact in any order
        for (int i = 0; i < k; i++)
            sum += a[cell % n + i * n] * a[cell / n + i * n];
        CHECK(product[cell] == 3 * sum);
    }
    CHECK_OK(cublasDestroy(blas));
    CHECK_OK(wsp_free(pool, in));
    CHECK_OK(wsp_free(pool, out));
    CHECK_OK(wsp_scratch_destroy(scratch));
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(running_out_leaves_the_pool_and_the_runtime_usable) {
    NEED_GPU(gpu);
    size_t free_bytes = 0, total_bytes = 0;
    CHECK_OK(cudaMemGetInfo(&free_bytes, &total_bytes));
    CHECK_NULL(wsp_shared_alloc(gpu.shared, total_bytes + GIB, nullptr), WSP_E_OUT_OF_MEMORY,
               "cuda:0");
    void *ptr = wsp_shared_alloc(gpu.shared, kBytes, nullptr);
    queue_ramp(nullptr, ptr, 1);
    check_ramp(ptr, 1, 1);
    CHECK_OK(wsp_shared_free(gpu.shared, ptr));
}

TEST(the_runtimes_current_device_is_left_alone) {
    NEED_GPU(gpu);
    int count = 0, current = -1;
    CHECK_OK(cudaGetDeviceCount(&count));
    if (count < 2)
        SKIP("this needs two GPUs");
    CHECK_OK(cudaSetDevice(1));
    CHECK_OK(wsp_shared_free(gpu.shared, wsp_shared_alloc(gpu.shared, kBytes, nullptr)));
    CHECK_OK(wsp_shared_trim(gpu.shared, 0));
    CHECK_OK(cudaGetDevice(&current));
    CHECK_EQ(current, 1);
    CHECK_OK(cudaSetDevice(0));
}
