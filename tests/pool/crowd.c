/* So many live buffers that freed blocks go on shelves. */
#include "counting_device.h"
#include "pool/blocks.h"

#include <stdlib.h>

#define COUNT (WSPI_CROWD + 4000)

typedef struct {
    char *ptr;
    size_t bytes;
} buffer;

static buffer buffers[COUNT];

static void take(wsp_pool *pool, size_t i, size_t bytes) {
    buffers[i] = (buffer){wsp_alloc(pool, bytes), bytes};
    CHECK(buffers[i].ptr);
}

static wsp_pool *crowded_pool(counting_device *counter, uint32_t flags) {
    wsp_pool *pool = counting_pool(counter, flags);
    for (size_t i = 0; i < COUNT; i++)
        take(pool, i, 1024);
    return pool;
}

static void free_from(wsp_pool *pool, size_t first) {
    for (size_t i = first; i < COUNT; i++)
        CHECK_OK(wsp_free(pool, buffers[i].ptr));
}

static int by_address(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)((const buffer *)a)->ptr;
    uintptr_t right = (uintptr_t)((const buffer *)b)->ptr;
    return (left > right) - (left < right);
}

TEST(random_use_keeps_buffers_apart_and_counts_exact) {
    for (int way = 0; way < 4; way++) {
        counting_device counter = {.page_bytes = way / 2 ? 64 * KIB : 0};
        wsp_pool *pool = crowded_pool(&counter, way % 2 ? WSP_POOL_NO_LEARNING : 0);
        uint64_t seed = 3;
        size_t live = COUNT * KIB, most_shelved = 0;
        for (size_t turn = 1; turn <= 120000; turn++) {
            size_t i = check_random(&seed) % COUNT;
            CHECK_OK(wsp_free(pool, buffers[i].ptr));
            live -= buffers[i].bytes;
            size_t most = (size_t)1 << (turn % 1000 ? check_random(&seed) % 16 : 18);
            take(pool, i, check_random(&seed) % most);
            live += buffers[i].bytes;
            most_shelved = wspi_max(most_shelved, pool->heap.shelved_count);
            if (turn % 20000)
                continue;
            CHECK_OK(wspi_core_check(pool));
            CHECK_EQ(stats_of(pool).live_bytes, live);
            qsort(buffers, COUNT, sizeof *buffers, by_address);
            for (i = 1; i < COUNT; i++)
                CHECK_LE((uintptr_t)buffers[i - 1].ptr + buffers[i - 1].bytes,
                         (uintptr_t)buffers[i].ptr);
        }
        CHECK_LE(100, most_shelved);
        /* Merging at once holds 1.24 times the peak here. */
        CHECK_LE(counter.peak_held_bytes, stats_of(pool).peak_live_bytes / 5 * 7);
        free_from(pool, 0);
        CHECK_OK(wsp_trim(pool, 0));
        CHECK_EQ(counter.held_bytes, 0);
        CHECK_OK(wsp_pool_destroy(pool));
    }
}

TEST(a_shelved_buffer_cannot_be_freed_again_and_serves_the_next_request) {
    counting_device counter = {0};
    wsp_pool *pool = crowded_pool(&counter, WSP_POOL_NO_LEARNING);
    CHECK_OK(wsp_free(pool, buffers[7].ptr));
    CHECK_EQ(pool->heap.shelved_count, 1);
    CHECK_FAILS(wsp_free(pool, buffers[7].ptr), WSP_E_UNKNOWN_POINTER, "freed already");
    CHECK_NULL(wsp_alloc(pool, SIZE_MAX), WSP_E_OUT_OF_MEMORY, "no device is that large");
    CHECK(wsp_alloc(pool, 1000) == buffers[7].ptr);
    free_from(pool, 0);
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(shelved_blocks_merge_before_the_pool_grows) {
    counting_device counter = {0};
    wsp_pool *pool = crowded_pool(&counter, WSP_POOL_NO_LEARNING);
    static void *rest[64];
    size_t count = 0;
    while (stats_of(pool).largest_free_bytes >= 32 * KIB)
        rest[count++] = wsp_alloc(pool, 32 * KIB);
    for (size_t i = 0; i < 32; i++)
        CHECK_OK(wsp_free(pool, buffers[i].ptr));
    CHECK_EQ(pool->heap.shelved_count, 32);
    size_t calls = counter.allocs;
    CHECK((rest[count++] = wsp_alloc(pool, 32 * KIB)) == buffers[0].ptr);
    CHECK_EQ(counter.allocs, calls);
    while (count)
        CHECK_OK(wsp_free(pool, rest[--count]));
    free_from(pool, 32);
    CHECK_OK(wsp_pool_destroy(pool));
}
