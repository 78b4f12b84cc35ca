/* DLPack tensors by dtype and shape. */
#include <stdio.h>
#include <wspool/tensor.h>

static int fail(void) {
    fprintf(stderr, "%s\n", wsp_last_error());
    return 1;
}

int main(void) {
    wsp_device *device;
    wsp_pool *pool;
    wsp_tensor_cache *cache;
    if (wsp_device_open("host", &device) || wsp_pool_create(device, NULL, &pool) ||
        wsp_tensor_cache_create(pool, &cache))
        return fail();

    wsp_dtype dtype = WSP_FLOAT32;
    for (int i = 0; i < 10; i++) {
        wsp_tensor *tensor = wsp_tensor_acquire(cache, dtype, 2, (int64_t[]){64, 128}, WSP_ZEROED);
        if (!tensor)
            return fail();
        ((float *)tensor->data)[i * tensor->strides[0]] += 1;
        wsp_tensor_release(cache, tensor);
    }

    wsp_tensor_cache_info info = {.struct_size = sizeof info};
    wsp_tensor_cache_stats(cache, &dtype, &info);
    printf("float32: %d miss, %d hits\n", (int)info.misses, (int)info.hits);
    wsp_device_close(device);
    return wsp_tensor_cache_destroy(cache) || wsp_pool_destroy(pool) ? fail() : 0;
}
