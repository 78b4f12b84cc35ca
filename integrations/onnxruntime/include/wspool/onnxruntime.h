/* An OrtAllocator over a wsp_shared, for ONNX Runtime's CPU tensors.
 *
 * All of it is in this header. Link with wspool and onnxruntime. */
#ifndef WSPOOL_ONNXRUNTIME_H
#define WSPOOL_ONNXRUNTIME_H

#include <onnxruntime_c_api.h>
#include <string.h>
#include <wspool/wspool.h>

/* The caller provides the storage, which must not move and must outlive every session and value
 * that uses the allocator. Only `base` is for the caller to use. */
typedef struct {
    OrtAllocator base;
    const OrtApi *api;
    OrtAllocator *builtin;
    OrtMemoryInfo *info;
    wsp_shared *shared;
} wsp_ort_allocator;

static inline void *ORT_API_CALL wspi_ort_alloc(OrtAllocator *self, size_t bytes) {
    const wsp_ort_allocator *allocator = (const wsp_ort_allocator *)self;
    void *ptr = bytes ? wsp_shared_alloc(allocator->shared, bytes, NULL) : NULL;
    if (ptr || !bytes)
        return ptr;
    /* ONNX Runtime writes through a NULL result: it expects the exception that its own allocator
     * throws, and turns that into a status. C cannot throw, so this asks it for the impossible. */
    allocator->builtin->Free(allocator->builtin,
                             allocator->builtin->Alloc(allocator->builtin, SIZE_MAX / 2));
    return NULL;
}

static inline void ORT_API_CALL wspi_ort_free(OrtAllocator *self, void *ptr) {
    wsp_shared_free(((wsp_ort_allocator *)self)->shared, ptr);
}

static inline const OrtMemoryInfo *ORT_API_CALL wspi_ort_info(const OrtAllocator *self) {
    return ((const wsp_ort_allocator *)self)->info;
}

/* Borrows `shared`, a pool on the host. Returns NULL, or an error for the caller to release. Any
 * thread may then use the allocator. Pass &allocator->base to RegisterAllocator, and give each
 * session the option "session.use_env_allocators" = "1". */
static inline OrtStatus *wsp_ort_allocator_init(wsp_ort_allocator *allocator, const OrtApi *api,
                                                wsp_shared *shared) {
    memset(allocator, 0, sizeof *allocator);
    if (!shared)
        return api->CreateStatus(ORT_INVALID_ARGUMENT, "wsp_ort_allocator_init: shared is NULL");
    allocator->base.version = ORT_API_VERSION;
    allocator->base.Alloc = wspi_ort_alloc;
    allocator->base.Free = wspi_ort_free;
    allocator->base.Info = wspi_ort_info;
#if ORT_API_VERSION >= 18
    allocator->base.Reserve = wspi_ort_alloc;
#endif
    allocator->api = api;
    allocator->shared = shared;
    OrtStatus *status = api->GetAllocatorWithDefaultOptions(&allocator->builtin);
    if (status)
        return status;
    /* RegisterAllocator refuses OrtArenaAllocator, which it keeps for its own arenas. */
    return api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &allocator->info);
}

/* After UnregisterAllocator or ReleaseEnv. Safe after a failed init, and a second time. */
static inline void wsp_ort_allocator_destroy(wsp_ort_allocator *allocator) {
    if (allocator->info)
        allocator->api->ReleaseMemoryInfo(allocator->info);
    allocator->info = NULL;
}

#endif
