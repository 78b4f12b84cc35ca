#ifdef AMALGAMATED
#include "wspool.h"
#else
#include <wspool/wspool.h>
#endif

#include <stdio.h>
#include <string.h>

int main(void) {
    wsp_device *host;
    wsp_pool *pool;
    wsp_stats stats = {.struct_size = sizeof stats};
    if (wsp_device_open("host", &host) || wsp_pool_create(host, NULL, &pool))
        return fprintf(stderr, "%s\n", wsp_last_error()), 1;
    wsp_device_close(host);
    for (int step = 0; step < 100; step++) {
        void *buffer = wsp_alloc(pool, 100000);
        if (!buffer || wsp_free(pool, memset(buffer, step, 100000)) || wsp_step(pool))
            return fprintf(stderr, "%s\n", wsp_last_error()), 1;
    }
    return wsp_pool_stats(pool, &stats) || stats.allocations != 100 || stats.hits < 90 ||
           wsp_pool_destroy(pool);
}
