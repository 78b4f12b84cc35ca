#include "policy.h"
#include "check.h"

static uint64_t held(const policy *pool) {
    return policy_used(pool).held_bytes;
}

static void take_and_free(policy *pool, uint64_t bytes) {
    uint32_t handle = policy_alloc(pool, bytes);
    CHECK(handle);
    policy_free(pool, handle);
}

TEST(the_sorted_list_replaces_its_largest_block_and_never_splits) {
    policy *pool = policy_create(POLICY_SORTED_LIST);
    uint32_t small = policy_alloc(pool, 1), large = policy_alloc(pool, MIB);
    policy_free(pool, small);
    policy_free(pool, large);
    CHECK_EQ(held(pool), 4 * KIB + MIB);
    take_and_free(pool, 3 * MIB);
    CHECK_EQ(held(pool), 4 * KIB + 3 * MIB);
    CHECK_EQ(policy_used(pool).device_calls, 4);
    for (int i = 0; i < 3; i++)
        policy_alloc(pool, 100);
    CHECK_EQ(held(pool), 8 * KIB + 3 * MIB);
    policy_destroy(pool);
}

TEST(the_cache_by_size_reuses_only_an_exact_size) {
    policy *pool = policy_create(POLICY_BY_SIZE);
    take_and_free(pool, 1000);
    take_and_free(pool, 999);
    take_and_free(pool, 1000);
    CHECK_EQ(held(pool), 1999);
    policy_destroy(pool);
}

TEST(pytorch_keeps_three_sizes_of_region_and_small_requests_apart) {
    policy *pool = policy_create(POLICY_PYTORCH_CUDA);
    take_and_free(pool, MIB + 1);
    CHECK_EQ(held(pool), 20 * MIB);
    policy_alloc(pool, MIB);
    policy_alloc(pool, MIB);
    CHECK_EQ(held(pool), 22 * MIB);
    take_and_free(pool, 20 * MIB);
    CHECK_EQ(held(pool), 22 * MIB);
    take_and_free(pool, 21 * MIB);
    CHECK_EQ(held(pool), 44 * MIB);
    policy_destroy(pool);
}

enum {
    CELLS = 8192
};

/* The start of the smallest, then lowest, closed hole that fits; else of the open end. */
static size_t naive_best_fit(const bool *used, size_t cells) {
    size_t best = CELLS, best_length = CELLS, start = 0;
    for (size_t at = 0; at < CELLS; at++) {
        if (!used[at])
            continue;
        if (at - start >= cells && at - start < best_length) {
            best = start;
            best_length = at - start;
        }
        start = at + 1;
    }
    return best < CELLS ? best : start;
}

TEST(best_fit_places_random_requests_as_a_naive_search_does) {
    static bool used[CELLS];
    struct {
        uint32_t handle;
        size_t start, cells;
    } live[100] = {{0}};
    policy *pool = policy_create(POLICY_BEST_FIT);
    uint64_t seed = 1;
    size_t high_mark = 0;
    for (int i = 0; i < 5000; i++) {
        size_t slot = check_random(&seed) % 100;
        if (live[slot].handle) {
            policy_free(pool, live[slot].handle);
            live[slot].handle = 0;
        } else {
            size_t cells = 1 + check_random(&seed) % 40, start = naive_best_fit(used, cells);
            live[slot].handle = policy_alloc(pool, cells * 64 - check_random(&seed) % 64);
            live[slot].start = start;
            live[slot].cells = cells;
            CHECK_EQ(policy_address(pool, live[slot].handle), start * 64);
            high_mark = start + cells > high_mark ? start + cells : high_mark;
        }
        for (size_t cell = 0; cell < live[slot].cells; cell++)
            used[live[slot].start + cell] = live[slot].handle != 0;
        CHECK_EQ(held(pool), high_mark * 64);
    }
    policy_destroy(pool);
}

TEST(a_size_that_would_overflow_is_refused_and_zero_bytes_work) {
    for (policy_kind kind = 0; kind < POLICY_COUNT; kind++) {
        policy *pool = policy_create(kind);
        CHECK_EQ(policy_alloc(pool, UINT64_MAX), 0);
        CHECK_EQ(held(pool), 0);
        take_and_free(pool, 0);
        policy_destroy(pool);
    }
}
