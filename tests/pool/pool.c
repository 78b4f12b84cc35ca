/* The calls of wsp_pool, one behaviour at a time. */
#include "counting_device.h"
#include "host_pool.h"

#include <string.h>

static void free_and_destroy(wsp_pool *pool, void *a, void *b) {
    CHECK_OK(wsp_free(pool, a));
    CHECK_OK(wsp_free(pool, b));
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(a_freed_block_is_split_and_merged_again_without_the_device) {
    counting_device counter = {0};
    wsp_pool *pool = counting_pool(&counter, 0);
    void *whole = wsp_alloc(pool, 64 * MIB), *parts[64];
    CHECK_OK(wsp_free(pool, whole));
    for (size_t i = 0; i < 64; i++)
        CHECK((parts[i] = wsp_alloc(pool, MIB)) != NULL);
    for (size_t i = 0; i < 64; i++)
        CHECK_OK(wsp_free(pool, parts[i * 37 % 64]));
    CHECK(wsp_alloc(pool, 64 * MIB) == whole);
    wsp_stats stats = stats_of(pool);
    CHECK(stats.misses == 1 && stats.hits == 65 && stats.device_allocs == 1);
    CHECK(stats.peak_live_bytes == 64 * MIB && stats.peak_held_bytes == 64 * MIB);
    free_and_destroy(pool, whole, NULL);
}

TEST(zero_bytes_take_one_granule) {
    counting_device counter = {.granule_bytes = 256};
    wsp_pool *pool = counting_pool(&counter, 0);
    void *a = wsp_alloc(pool, 0), *b = wsp_alloc(pool, 0);
    CHECK_EQ((uintptr_t)b - (uintptr_t)a, 256);
    CHECK(stats_of(pool).live_bytes == 0 && stats_of(pool).live_buffers == 2);
    free_and_destroy(pool, a, b);
}

TEST(sizes_that_overflow_are_errors_and_change_nothing) {
    counting_device counter = {.capacity_bytes = 64 * MIB};
    wsp_pool *pool = counting_pool(&counter, 0);
    void *kept = wsp_alloc(pool, 100);
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 63, SIZE_MAX - 4095, SIZE_MAX / 2, SIZE_MAX / 4};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        CHECK_NULL(wsp_alloc(pool, sizes[i]), WSP_E_OUT_OF_MEMORY, "cannot allocate");
        CHECK_NULL(wsp_alloc_with(pool, sizes[i], 2 * MIB, 0, NULL), WSP_E_OUT_OF_MEMORY, "cannot");
        CHECK(wsp_resize(pool, kept, sizes[i], 0) == NULL);
        CHECK_FAILS(wsp_reserve(pool, sizes[i]), WSP_E_OUT_OF_MEMORY, "cannot reserve");
    }
    CHECK_NULL(wsp_alloc_with(pool, 1, SIZE_MAX / 2 + 1, 0, NULL), WSP_E_OUT_OF_MEMORY,
               "alignment");
    CHECK(stats_of(pool).live_bytes == 100 && stats_of(pool).failures == 11);
    free_and_destroy(pool, kept, NULL);
}

TEST(any_power_of_two_alignment_is_kept_even_if_the_device_ignores_it) {
    for (size_t way = 0; way < 3; way++) {
        counting_device counter = {.misalign_bytes = way == 1 ? 16 : 0,
                                   .page_bytes = way == 2 ? 4 * KIB : 0};
        wsp_pool *pool = counting_pool(&counter, 0);
        void *buffers[24];
        for (size_t i = 0; i < 24; i++) {
            size_t bytes = i % 2 ? 4097 : 70001;
            buffers[i] = wsp_alloc_with(pool, bytes, (size_t)1 << i, 0, NULL);
            CHECK(counting_device_holds(&counter, buffers[i], bytes));
            CHECK_EQ((uintptr_t)buffers[i] % ((size_t)1 << (i < 6 ? 6 : i)), 0);
        }
        CHECK_NULL(wsp_alloc_with(pool, 8, 48, 0, NULL), WSP_E_INVALID, "48 is not a power of two");
        for (size_t i = 0; i < 24; i++)
            CHECK_OK(wsp_free(pool, buffers[i]));
        CHECK_OK(wsp_pool_destroy(pool));
    }
}

TEST(a_wrong_free_is_an_error_and_changes_nothing) {
    wsp_pool *pool = open_host_pool(0), *other = open_host_pool(0);
    char *a = wsp_alloc(pool, 1000), *b = wsp_alloc(pool, 1000), *foreign = wsp_alloc(other, 1000);
    size_t bytes = 0;
    CHECK_OK(wsp_free(pool, b));
    CHECK_FAILS(wsp_free(pool, b), WSP_E_UNKNOWN_POINTER, "freed already");
    CHECK_FAILS(wsp_free(pool, a + 64), WSP_E_UNKNOWN_POINTER, "inside a buffer");
    CHECK_FAILS(wsp_free(pool, foreign), WSP_E_UNKNOWN_POINTER, "outside the pool");
    CHECK_NULL(wsp_resize(pool, foreign, 5, 0), WSP_E_UNKNOWN_POINTER, "outside the pool");
    CHECK_EQ(wsp_buffer_size(pool, b, &bytes), WSP_E_UNKNOWN_POINTER);
    CHECK_EQ(wsp_buffer_size(pool, NULL, &bytes), WSP_E_UNKNOWN_POINTER);
    CHECK_OK(wsp_free(pool, NULL));
    CHECK(stats_of(pool).live_bytes == 1000 && stats_of(pool).live_buffers == 1);
    free_and_destroy(pool, a, NULL);
    free_and_destroy(other, foreign, NULL);
}

TEST(a_pool_outlives_its_closed_device_and_refuses_to_go_while_in_use) {
    wsp_pool *pool = open_host_pool(0);
    char *a = wsp_alloc(pool, 2048);
    CHECK_FAILS(wsp_pool_destroy(pool), WSP_E_IN_USE, "1 buffer of 2.0 KiB");
    char *b = wsp_alloc(pool, 0);
    CHECK_FAILS(wsp_pool_destroy(pool), WSP_E_IN_USE, "2 buffers");
    memset(a, 1, 2048);
    CHECK(strcmp(wsp_device_name(wsp_pool_device(pool)), "host") == 0);
    free_and_destroy(pool, a, b);
}

TEST(a_zeroed_buffer_is_zero_after_reuse) {
    wsp_pool *pool = open_host_pool(0);
    for (size_t bytes = 1; bytes < 20 * MIB; bytes = bytes * 9 + 1) {
        unsigned char *dirty = wsp_alloc(pool, bytes);
        memset(dirty, 0xAB, bytes / 2 + 1);
        dirty[bytes - 1] = 0xAB;
        CHECK_OK(wsp_free(pool, dirty));
        unsigned char *clean = wsp_alloc_with(pool, bytes, 0, WSP_ZEROED, NULL);
        CHECK(clean[0] == 0 && memcmp(clean, clean + 1, bytes - 1) == 0);
        CHECK_OK(wsp_free(pool, clean));
    }
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(resize_keeps_the_content_and_survives_failure) {
    wsp_pool *pool = open_host_pool(0);
    char *text = wsp_resize(pool, NULL, 6, 0), *neighbour = wsp_alloc(pool, 1);
    memcpy(text, "hello", 6);
    text = wsp_resize(pool, text, 3 * MIB, 4096);
    CHECK((uintptr_t)text % 4096 == 0 && strcmp(text, "hello") == 0);
    CHECK_OK(wsp_set_limit(pool, 16 * MIB));
    CHECK_NULL(wsp_resize(pool, text, 64 * MIB, 0), WSP_E_OUT_OF_MEMORY, "limit 16.0 MiB");
    CHECK_NULL(wsp_resize(pool, text, 8, 3), WSP_E_INVALID, "alignment");
    text = wsp_resize(pool, text, 6, 0);
    CHECK(strcmp(text, "hello") == 0 && stats_of(pool).live_bytes == 7);
    free_and_destroy(pool, text, neighbour);
}

TEST(a_custom_devices_memory_is_never_touched) {
    counting_device counter = {0};
    wsp_pool *pool = counting_pool(&counter, 0);
    void *a = wsp_alloc(pool, 100);
    CHECK(wsp_resize(pool, a, 1000, 0) == a);
    void *b = wsp_alloc(pool, 100);
    CHECK_NULL(wsp_resize(pool, a, 5000, 0), WSP_E_UNSUPPORTED, "no copy callback");
    CHECK_NULL(wsp_alloc_with(pool, 8, 0, WSP_ZEROED, NULL), WSP_E_UNSUPPORTED, "no zero callback");
    CHECK_EQ(stats_of(pool).live_bytes, 1100);
    free_and_destroy(pool, a, b);
}

typedef struct {
    wsp_pool *pool;
    void *garbage;
    int calls;
} collector;

static bool collect(void *user, size_t bytes) {
    collector *state = user;
    CHECK_EQ(bytes % (3 * MIB), 0);
    CHECK_OK(wsp_free(state->pool, state->garbage));
    state->garbage = NULL;
    return ++state->calls != 5;
}

TEST(the_out_of_memory_callback_can_free_buffers) {
    counting_device counter = {0};
    collector state = {0};
    wsp_pool_options options = {sizeof options, .limit_bytes = 4 * MIB, .on_out_of_memory = collect,
                                .user = &state};
    state.pool = pool_owning(counting_device_open(&counter), &options);
    state.garbage = wsp_alloc(state.pool, 3 * MIB);
    void *kept = wsp_alloc(state.pool, 3 * MIB);
    CHECK(kept && state.calls == 1);
    CHECK_NULL(wsp_alloc(state.pool, 3 * MIB), WSP_E_OUT_OF_MEMORY, "limit 4.0 MiB");
    CHECK_EQ(state.calls, 4);
    CHECK_NULL(wsp_resize(state.pool, NULL, 3 * MIB, 0), WSP_E_OUT_OF_MEMORY, "limit 4.0 MiB");
    CHECK_EQ(state.calls, 5);
    free_and_destroy(state.pool, kept, NULL);
}

TEST(structs_of_older_and_newer_programs_work) {
    wsp_device *host = NULL;
    wsp_pool *pool = NULL;
    struct {
        wsp_pool_options options;
        uint64_t future;
    } newer = {{.struct_size = sizeof newer}, 1};
    CHECK_OK(wsp_device_open("host", &host));
    CHECK_FAILS(wsp_pool_create(host, &newer.options, &pool), WSP_E_UNSUPPORTED, "does not have");
    newer.options = (wsp_pool_options){0};
    CHECK_FAILS(wsp_pool_create(host, &newer.options, &pool), WSP_E_INVALID, "struct_size");
    newer.options = (wsp_pool_options){sizeof(wsp_pool_options), .flags = 1u << 20};
    CHECK_FAILS(wsp_pool_create(host, &newer.options, &pool), WSP_E_UNSUPPORTED, "flags");
    newer.options = (wsp_pool_options){offsetof(wsp_pool_options, limit_bytes), .limit_bytes = 1};
    CHECK_OK(wsp_pool_create(host, &newer.options, &pool));
    wsp_device_close(host);
    void *buffer = wsp_alloc(pool, 10);
    wsp_stats older = {offsetof(wsp_stats, peak_live_bytes), .peak_live_bytes = 77};
    CHECK_OK(wsp_pool_stats(pool, &older));
    CHECK(older.live_bytes == 10 && older.peak_live_bytes == 77);
    CHECK_NULL(wsp_alloc_with(pool, 1, 0, 2, NULL), WSP_E_UNSUPPORTED, "flags");
    free_and_destroy(pool, buffer, NULL);
}

TEST(null_arguments_are_errors) {
    wsp_pool *pool = open_host_pool(0), *out = pool;
    size_t bytes = 0;
    CHECK_FAILS(wsp_pool_create(NULL, NULL, &out), WSP_E_INVALID, "device is NULL");
    CHECK(out == NULL && wsp_pool_device(NULL) == NULL);
    CHECK_FAILS(wsp_pool_create(wsp_pool_device(pool), NULL, NULL), WSP_E_INVALID, "out is NULL");
    CHECK_NULL(wsp_alloc(NULL, 1), WSP_E_INVALID, "pool is NULL");
    CHECK_NULL(wsp_resize(NULL, NULL, 1, 0), WSP_E_INVALID, "pool is NULL");
    CHECK_FAILS(wsp_free(NULL, &bytes), WSP_E_INVALID, "pool is NULL");
    CHECK_FAILS(wsp_buffer_size(NULL, &bytes, &bytes), WSP_E_INVALID, "pool is NULL");
    CHECK_FAILS(wsp_buffer_size(pool, &bytes, NULL), WSP_E_INVALID, "bytes is NULL");
    CHECK_FAILS(wsp_step(NULL), WSP_E_INVALID, "pool is NULL");
    CHECK_FAILS(wsp_trim(NULL, 0), WSP_E_INVALID, "pool is NULL");
    CHECK_FAILS(wsp_reserve(NULL, 1), WSP_E_INVALID, "pool is NULL");
    CHECK_FAILS(wsp_set_limit(NULL, 0), WSP_E_INVALID, "pool is NULL");
    CHECK_FAILS(wsp_pool_stats(NULL, NULL), WSP_E_INVALID, "pool is NULL");
    CHECK_FAILS(wsp_pool_stats(pool, NULL), WSP_E_INVALID, "NULL");
    CHECK_OK(wsp_pool_destroy(NULL));
    CHECK_OK(wsp_pool_destroy(pool));
}
