#include "subject.h"

#include <math.h>
#include <stdlib.h>

__attribute__((no_sanitize("address"), noinline)) static float peek(const void *ptr) {
    return *(const volatile float *)ptr;
}

TEST(a_wrong_pointer_is_an_error_and_changes_nothing) {
    static const uint32_t modes[] = {0, WSP_POOL_TRACK, WSP_POOL_CHECKED};
    for (size_t i = 0; i < 3; i++) {
        wsp_pool *pool = open_host_pool(modes[i]), *other = open_host_pool(modes[i]);
        char *live = wsp_alloc(pool, 256), *freed = wsp_alloc(pool, 256);
        char *foreign = wsp_alloc(other, 256);
        memset(live, 7, 256);
        CHECK_OK(wsp_free(pool, freed));
        char *wrong[] = {freed, live + 64, foreign};
        for (size_t j = 0, bytes; j < 3; j++) {
            CHECK_EQ(wsp_free(pool, wrong[j]), WSP_E_UNKNOWN_POINTER);
            CHECK_EQ(wsp_buffer_size(pool, wrong[j], &bytes), WSP_E_UNKNOWN_POINTER);
            CHECK_NULL(wsp_resize(pool, wrong[j], 512, 0), WSP_E_UNKNOWN_POINTER, "");
        }
        wsp_stats stats = stats_of(pool);
        CHECK(stats.live_bytes == 256 && stats.live_buffers == 1 && live[64] == 7);
        CHECK_OK(wsp_check(pool));
        CHECK_OK(wsp_free(pool, live));
        CHECK_OK(wsp_free(other, foreign));
        CHECK_OK(wsp_pool_destroy(pool));
        CHECK_OK(wsp_pool_destroy(other));
    }
}

TEST(an_overrun_of_one_byte_fails_the_free_once) {
    wsp_pool *pool = open_host_pool(WSP_POOL_CHECKED);
    for (size_t bytes = 0; bytes <= 130; bytes++) {
        char *ptr = named(pool, bytes, "weights");
        memset(ptr, 1, bytes);
        scribble(ptr, (ptrdiff_t)bytes);
        char expected[64];
        snprintf(expected, sizeof expected, "overrun: byte %zu of weights", bytes);
        CHECK_FAILS(wsp_free(pool, ptr), WSP_E_CORRUPT, expected);
        CHECK_OK(wsp_free(pool, ptr));
        CHECK_FAILS(wsp_check(pool), WSP_E_CORRUPT, expected);
        CHECK_OK(wsp_check(pool));
    }
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(an_overrun_fails_a_resize) {
    wsp_pool *pool = open_host_pool(WSP_POOL_CHECKED);
    char *ptr = named(pool, 10, "row");
    scribble(ptr, 10);
    CHECK_NULL(wsp_resize(pool, ptr, 20, 0), WSP_E_CORRUPT, "byte 10 of row");
    CHECK_OK(wsp_free(pool, ptr));
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(a_check_finds_an_underrun_in_the_zone_of_the_neighbour) {
    wsp_pool *pool = open_host_pool(WSP_POOL_CHECKED);
    char *a = wsp_alloc(pool, 64), *b = wsp_alloc(pool, 64);
    scribble((uintptr_t)a > (uintptr_t)b ? a : b, -1);
    CHECK_FAILS(wsp_check(pool), WSP_E_CORRUPT, "byte 127 of an unnamed buffer");
    CHECK_OK(wsp_free(pool, a));
    CHECK_OK(wsp_free(pool, b));
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(freed_memory_reads_as_nan) {
    wsp_pool *pool = open_host_pool(WSP_POOL_CHECKED);
    for (size_t bytes = 4; bytes <= 8 * MIB; bytes *= 128) {
        float *values = wsp_alloc_with(pool, bytes, 0, WSP_ZEROED, NULL);
        CHECK(values[0] == 0);
        CHECK_OK(wsp_free(pool, values));
        CHECK(isnan(peek(values)));
    }
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(a_write_after_free_fails_one_later_request) {
    wsp_pool *pool = open_host_pool(WSP_POOL_CHECKED);
    char *stale = named(pool, 100, "stale");
    CHECK_OK(wsp_free(pool, stale));
    char *next = named(pool, 100, "next");
    scribble(stale, 42);
    CHECK_OK(wsp_free(pool, next));
    CHECK_OK(wsp_step(pool));
    CHECK_NULL(wsp_alloc(pool, 1), WSP_E_CORRUPT, "use after free: byte 42 of stale");
    CHECK_OK(wsp_free(pool, named(pool, 1, NULL)));
    CHECK_FAILS(wsp_check(pool), WSP_E_CORRUPT, "byte 42 of stale");
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(the_environment_turns_checking_on_and_leaks_are_named) {
    CHECK(!setenv("WSPOOL_CHECK", "1", 1));
    wsp_pool *pool = open_host_pool(0);
    CHECK(!unsetenv("WSPOOL_CHECK"));
    void *leaks[9] = {wsp_alloc(pool, 4 * KIB)};
    CHECK_LIST(wsp_list_peak, pool, ":4096");
    for (size_t i = 1; i < 9; i++)
        leaks[i] = named(pool, i == 8 ? 8 * KIB : i, i == 8 ? "logits" : "bias");
    CHECK_FAILS(wsp_pool_destroy(pool), WSP_E_IN_USE, "logits (8.0 KiB), unnamed (4.0 KiB), bias");
    CHECK(check_error_has("and 3 more"));
    scribble(leaks[0], 4 * KIB);
    CHECK_EQ(wsp_check(pool), WSP_E_CORRUPT);
    for (size_t i = 0; i < 9; i++)
        CHECK_OK(wsp_free(pool, leaks[i]));
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(checking_never_touches_memory_that_is_not_the_hosts) {
    counting_device counter = {0}; /* any access crashes */
    wsp_pool *pool = counting_pool(&counter, WSP_POOL_CHECKED);
    void *ptr = named(pool, 100, "remote");
    CHECK_OK(wsp_check(pool));
    CHECK_FAILS(wsp_pool_destroy(pool), WSP_E_IN_USE, "remote (100 B)");
    CHECK_OK(wsp_free(pool, ptr));
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(a_correct_program_sees_exact_counts_and_no_damage) {
    wsp_pool *pool = open_host_pool(WSP_POOL_CHECKED);
    struct {
        char *ptr;
        size_t bytes;
    } slots[40] = {{0}};
    size_t live = 0, peak = 0, count = 0;
    uint64_t seed = 5;
    for (int call = 0; call < 3000; call++) {
        size_t i = check_random(&seed) % 40;
        if (slots[i].ptr) {
            CHECK(!slots[i].bytes || slots[i].ptr[slots[i].bytes - 1] == (char)i);
            CHECK_OK(wsp_free(pool, slots[i].ptr));
            slots[i].ptr = NULL;
            live -= slots[i].bytes, count--;
        } else {
            slots[i].bytes = check_random(&seed) % (call % 50 ? 3000 : 3 * MIB);
            slots[i].ptr = wsp_alloc_with(pool, slots[i].bytes, (size_t)1 << i % 13, 0, NULL);
            CHECK_EQ((uintptr_t)slots[i].ptr % ((size_t)1 << i % 13), 0);
            memset(slots[i].ptr, (int)i, slots[i].bytes);
            live += slots[i].bytes, count++;
        }
        peak = live > peak ? live : peak;
        wsp_stats stats = stats_of(pool);
        CHECK(stats.live_bytes == live && stats.live_buffers == count);
        CHECK_EQ(stats.peak_live_bytes, peak);
    }
    for (size_t i = 0; i < 40; i++)
        CHECK_OK(wsp_free(pool, slots[i].ptr));
    CHECK_OK(wsp_trim(pool, 0));
    CHECK_EQ(stats_of(pool).held_bytes, 0);
    CHECK_OK(wsp_check(pool));
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(the_quarantine_gives_way_to_a_limit) {
    wsp_pool *pool = open_host_pool(WSP_POOL_CHECKED);
    CHECK_OK(wsp_set_limit(pool, 3 * MIB));
    for (int i = 0; i < 5; i++)
        CHECK_OK(wsp_free(pool, named(pool, 2 * MIB, NULL)));
    CHECK_OK(wsp_pool_destroy(pool));
}
