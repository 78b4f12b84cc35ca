/* Operators that run one after another share one buffer. */
#include <stdio.h>
#include <string.h>
#include <wspool/scratch.h>

static int fail(void) {
    fprintf(stderr, "%s\n", wsp_last_error());
    return 1;
}

int main(void) {
    wsp_device *device;
    wsp_pool *pool;
    wsp_scratch *scratch;
    if (wsp_device_open("host", &device) || wsp_pool_create(device, NULL, &pool) ||
        wsp_scratch_create(pool, 0, &scratch))
        return fail();

    const size_t operator_bytes[] = {4096, 65536, 1024, 32768};
    for (int token = 0; token < 100; token++) {
        for (int op = 0; op < 4; op++) {
            void *buffer = wsp_scratch_get(scratch, operator_bytes[op]);
            if (!buffer)
                return fail();
            memset(buffer, op, operator_bytes[op]); /* the operator's work */
        }
        wsp_scratch_reset_after_sync(scratch);
    }

    wsp_scratch_info info = {.struct_size = sizeof info};
    wsp_scratch_stats(scratch, &info);
    printf("400 requests took %d buffers\n", (int)info.grows);
    wsp_device_close(device);
    return wsp_scratch_destroy(scratch) || wsp_pool_destroy(pool) ? fail() : 0;
}
