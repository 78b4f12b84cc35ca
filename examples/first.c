#include <stdio.h>
#include <wspool/wspool.h>

int main(void) {
    wsp_device *host;
    wsp_pool *pool;
    if (wsp_device_open("host", &host) || wsp_pool_create(host, NULL, &pool))
        return puts(wsp_last_error()), 1;
    for (int step = 0; step < 100; step++) { /* a plan takes over after a few of these */
        float *input = wsp_alloc(pool, 1 << 20), *output = wsp_alloc(pool, 4 << 20);
        wsp_free(pool, input), wsp_free(pool, output), wsp_step(pool);
    }
    wsp_device_close(host);
    return wsp_pool_destroy(pool);
}
