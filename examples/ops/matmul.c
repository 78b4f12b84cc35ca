/* A product that is computed in pooled memory, from a matrix that is not. */
#include <stdio.h>
#include <wspool/ops.h>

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

    double values[] = {1, 2, 3, 4};
    wsp_tensor a = {.data = values,
                    .device = {1 /* kDLCPU */, 0},
                    .ndim = 2,
                    .dtype = WSP_FLOAT64,
                    .shape = (int64_t[]){2, 2}};
    wsp_tensor *square;
    if (wsp_matmul(cache, &a, &a, &square))
        return fail();
    const double *result = square->data;
    printf("%g %g\n%g %g\n", result[0], result[1], result[2], result[3]);
    wsp_tensor_release(cache, square);

    wsp_device_close(device);
    return wsp_tensor_cache_destroy(cache) || wsp_pool_destroy(pool) ? fail() : 0;
}
