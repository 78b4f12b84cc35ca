/* A device of your own: here, memory that is shared with child processes. */
#include <wspool/wspool.h>

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static void *shared_alloc(void *context, size_t bytes, size_t alignment) {
    (void)alignment; /* if an address falls short of it, the pool asks again with room to spare */
    ++*(int *)context;
    void *ptr = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return ptr == MAP_FAILED ? NULL : ptr;
}

static void shared_free(void *context, void *ptr, size_t bytes) {
    (void)context;
    munmap(ptr, bytes);
}

int main(void) {
    int calls = 0;
    wsp_device_ops ops = {
        .struct_size = sizeof ops,
        .context = &calls,
        .alloc = shared_alloc,
        .free = shared_free,
        .name = "shared-memory",
        .flags = WSP_DEVICE_HOST_MEMORY,
        .granule_bytes = 128,
    };
    wsp_device *device = NULL;
    wsp_pool *pool = NULL;
    wsp_status status = wsp_device_custom(&ops, &device);
    if (!status)
        status = wsp_pool_create(device, NULL, &pool);
    wsp_device_close(device); /* the pool keeps it alive */

    for (int i = 0; !status && i < 1000; i++) {
        char *buffer = wsp_alloc(pool, 100000);
        if (buffer)
            memset(buffer, i, 100000);
        status = buffer ? wsp_free(pool, buffer) : wsp_last_status();
    }
    if (status || wsp_pool_destroy(pool)) {
        fprintf(stderr, "%s\n", wsp_last_error());
        return 1;
    }
    printf("buffers: 1000, device allocations: %d\n", calls);
    return calls >= 100;
}
