/* `mistake INTERFACE MISTAKE` makes one mistake on pooled host memory, for a sanitizer to report.
 * With MISTAKE "none" it uses every byte that it may, and nothing must be reported. */
#include <wspool/wspool.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *interface;
static wsp_pool *pool;
static wsp_shared *shared;

static void must(bool succeeded) {
    if (!succeeded) {
        printf("failed: %s\n", wsp_last_error());
        exit(2);
    }
}

static bool through(const char *name) {
    return strcmp(interface, name) == 0;
}

static char *take(size_t bytes) {
    char *ptr = through("shared") ? wsp_shared_alloc(shared, bytes, NULL) : wsp_alloc(pool, bytes);
    must(ptr != NULL);
    return ptr;
}

static void give_back(char *ptr) {
    must(!(through("shared") ? wsp_shared_free(shared, ptr) : wsp_free(pool, ptr)));
}

static uint64_t plan_hits(void) {
    wsp_stats stats = {.struct_size = sizeof stats};
    must(!wsp_pool_stats(pool, &stats));
    return stats.plan_hits;
}

static void run_step(const char *mistake) {
    const size_t bytes = 4096; /* no rounding leaves room after it */
    uint64_t hits = plan_hits();
    char *ptr = take(bytes);
    memset(ptr, 1, bytes);
    char *neighbour = take(bytes);
    if (through("plan") && *mistake && plan_hits() == hits)
        must(!wsp_set_error(WSP_E_INVALID, "no buffer came from a plan"));
    if (strcmp(mistake, "overrun") == 0)
        ((volatile char *)ptr)[bytes] = 1;
    give_back(ptr);
    char *successor = take(bytes);
    if (strcmp(mistake, "use-after-free") == 0)
        ((volatile char *)ptr)[0] = 1;
    give_back(neighbour);
    give_back(successor);
    must(!wsp_step(pool));
}

static void *heap_alloc(void *context, size_t bytes, size_t alignment) {
    (void)context;
    return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}

static void wipe_and_free(void *context, void *ptr, size_t bytes) {
    (void)context;
    for (size_t i = 0; i < bytes; i += 64)
        ((volatile char *)ptr)[i] = 0;
    free(ptr);
}

/* Zeroed memory is initialised, and memory that goes back to the device is its to use. */
static void use_zeroed_memory(wsp_device *device) {
    const size_t bytes = (size_t)2 << 20;
    wsp_pool *own;
    must(!wsp_pool_create(device, NULL, &own));
    wsp_device_close(device);
    for (int round = 0; round < 2; round++) {
        char *zeroed = wsp_alloc_with(own, bytes, 0, WSP_ZEROED, NULL);
        must(zeroed && !zeroed[bytes / 2]);
        zeroed = wsp_resize(own, zeroed, bytes + 100, 0);
        must(zeroed && !zeroed[bytes - 1]);
        zeroed[bytes + 99] = 1;
        must(!wsp_free(own, zeroed) && !wsp_trim(own, round ? SIZE_MAX : 0));
    }
    must(!wsp_pool_destroy(own));
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    interface = argv[1];
    wsp_device *host, *heap;
    wsp_device_ops ops = {.struct_size = sizeof ops,
                          .alloc = heap_alloc,
                          .free = wipe_and_free,
                          .flags = WSP_DEVICE_HOST_MEMORY};
    must(!wsp_device_open("host", &host) && !wsp_device_custom(&ops, &heap));
    must(!wsp_pool_create(host, NULL, &pool) && !wsp_shared_create(host, NULL, &shared));

    for (int step = 0; step < (through("plan") ? 50 : 1); step++)
        run_step("");
    run_step(argv[2]);

    use_zeroed_memory(host);
    use_zeroed_memory(heap);
    must(!wsp_shared_destroy(shared) && !wsp_pool_destroy(pool));
    return 0;
}
