#include "interfaces.h"

#include <wspool/scratch.h>
#include <wspool/stack.h>
#include <wspool/tensor.h>
#include <wspool/workspace.h>

static wsp_pool *pool;
static wsp_scratch *scratch;
static wsp_workspace *workspace;
static wsp_tensor_cache *cache;
static wsp_tensor *tensors[MOST_LIVE];
static wsp_stack *stack;

static wsp_status open_pool(wsp_device *device) {
    pool = NULL;
    wsp_status status = wsp_pool_create(device, NULL, &pool);
    wsp_device_close(device);
    return status;
}

static wsp_status close_pool(wsp_status status) {
    if (status)
        return status;
    scratch = NULL, cache = NULL, stack = NULL;
    return wsp_pool_destroy(pool);
}

static wsp_status scratch_open(wsp_device *device) {
    wsp_status status = open_pool(device);
    return status ? status : wsp_scratch_create(pool, 2 * MIB, &scratch);
}
static void *scratch_alloc(size_t bytes) {
    return wsp_scratch_get(scratch, bytes);
}
static wsp_status scratch_free(void *ptr) {
    return ptr ? wsp_scratch_reset_after_sync(scratch) : WSP_OK;
}
static wsp_status scratch_close(void) {
    return close_pool(wsp_scratch_destroy(scratch));
}

static wsp_status give_device(void *user, int device_id, wsp_device **out) {
    (void)device_id;
    *out = *(wsp_device **)user;
    *(wsp_device **)user = NULL;
    return WSP_OK;
}
static wsp_status workspace_open(wsp_device *device) {
    static wsp_device *unclaimed;
    unclaimed = device;
    wsp_status status = wsp_workspace_create_custom(give_device, &unclaimed, NULL, &workspace);
    if (!status && !wsp_workspace_pool(workspace, 1))
        status = wsp_last_status();
    wsp_device_close(unclaimed);
    return status;
}
static void *workspace_alloc(size_t bytes) {
    return wsp_workspace_alloc(workspace, 1, bytes);
}
static wsp_status workspace_free(void *ptr) {
    return wsp_workspace_free(workspace, 1, ptr);
}
static wsp_status workspace_close(void) {
    return wsp_workspace_destroy(workspace);
}

static wsp_status tensor_open(wsp_device *device) {
    wsp_status status = open_pool(device);
    return status ? status : wsp_tensor_cache_create(pool, &cache);
}
static void *tensor_alloc(size_t bytes) {
    wsp_tensor **slot = tensors;
    while (*slot)
        slot++;
    *slot = wsp_tensor_acquire(cache, WSP_UINT8, 1, (int64_t[]){(int64_t)bytes}, 0);
    return *slot ? (*slot)->data : NULL;
}
static wsp_status tensor_free(void *ptr) {
    wsp_tensor *tensor = NULL;
    for (int i = 0; i < MOST_LIVE; i++)
        if (tensors[i] && tensors[i]->data == ptr) {
            tensor = tensors[i];
            tensors[i] = NULL;
        }
    return wsp_tensor_release(cache, tensor);
}
static wsp_status tensor_close(void) {
    return close_pool(wsp_tensor_cache_destroy(cache));
}

static wsp_status stack_open(wsp_device *device) {
    wsp_status status = open_pool(device);
    return status ? status : wsp_stack_create(pool, STACK_BYTES, NULL, &stack);
}
static void *stack_alloc(size_t bytes) {
    return bytes % 2 ? wsp_stack_alloc_with(stack, bytes, 0, "odd") : wsp_stack_alloc(stack, bytes);
}
static wsp_status stack_free(void *ptr) {
    return wsp_stack_free(stack, ptr);
}
static wsp_status stack_close(void) {
    return close_pool(wsp_stack_destroy(stack));
}

const interface interfaces[INTERFACE_COUNT] = {
    {"scratch", 1, true, 2 * MIB, scratch_open, scratch_alloc, scratch_free, scratch_close},
    {"workspace", MOST_LIVE, true, 64, workspace_open, workspace_alloc, workspace_free,
     workspace_close},
    {"tensor", MOST_LIVE, true, 256, tensor_open, tensor_alloc, tensor_free, tensor_close},
    {"stack", MOST_LIVE, false, 4096, stack_open, stack_alloc, stack_free, stack_close},
};
