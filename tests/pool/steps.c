/* Step plans: what is learned, and what happens when the program departs from it. */

#include "programs.h"

#include <stdlib.h>
#include <string.h>

#define UNIT (256 * KIB)

/* Runs a test's body with and without step marks, on plain and on paged memory. */
static void each_way(void (*body)(shadow *model, bool marked)) {
    for (int way = 0; way < 4; way++) {
        counting_device counter = {.page_bytes = way / 2 ? 4 * KIB : 0};
        shadow model = {counting_pool(&counter, 0), .counter = &counter};
        body(&model, way % 2);
        shadow_finish(&model);
    }
}

#define TEST_EACH_WAY(name) TEST_THROUGH(each_way, name, (shadow * model, bool marked))

static void check_held(const shadow *model, size_t percent_of_peak) {
    wsp_stats stats = stats_of(model->pool);
    CHECK_LE(stats.held_bytes * 100, stats.peak_live_bytes * percent_of_peak);
}

TEST_EACH_WAY(a_repeating_step_is_served_by_a_plan_at_the_lower_bound) {
    program step = network(12, UNIT, true);
    run_steps(model, &step, 6, marked);
    check_planned(model, &step, 300, marked);
    check_held(model, 101);
    CHECK_EQ(stats_of(model->pool).lower_bound_bytes, stats_of(model->pool).peak_live_bytes);
}

TEST_EACH_WAY(a_first_step_that_leaves_state_behind_does_not_spoil_the_plan) {
    program step = network(24, UNIT, true);
    run_step(model, &step, false);
    for (size_t i = 0; i < 18; i++)
        shadow_alloc(model, 100 + i, i < 12 ? 4 : UNIT + i * 4096, 0);
    if (marked)
        CHECK_OK(wsp_step(model->pool));
    run_steps(model, &step, 7, marked);
    check_planned(model, &step, 3, marked);
    check_held(model, 102);
}

TEST_EACH_WAY(a_smaller_request_is_a_hit) {
    program step = network(8, UNIT, false), smaller = network(8, UNIT - 1000, false);
    run_steps(model, &step, 8, marked);
    check_planned(model, &smaller, 2, marked);
    shadow_check(model);
}

TEST_EACH_WAY(a_result_that_replaces_the_last_one_rotates_between_slots) {
    wsp_stats warm = {0};
    for (size_t turn = 0; turn < 40; turn++) {
        shadow_alloc(model, 2, 4 * UNIT, 0);
        shadow_alloc(model, 3, 4 * UNIT - 64, 0);
        shadow_free(model, 2);
        shadow_alloc(model, turn % 2, 4 * UNIT, 0);
        shadow_free(model, 3);
        shadow_free(model, (turn + 1) % 2);
        if (marked)
            CHECK_OK(wsp_step(model->pool));
        warm = turn == 19 ? stats_of(model->pool) : warm;
    }
    CHECK_EQ(stats_of(model->pool).plan_hits - warm.plan_hits, 60);
    check_held(model, 101);
}

TEST_EACH_WAY(a_cache_that_grows_and_outlives_its_step_stays_off_the_plan) {
    program step = network(6, UNIT / 8, false);
    wsp_stats warm = {0};
    for (size_t token = 0; token < 90; token++) {
        run_step(model, &step, false);
        for (size_t layer = 0; layer < 24; layer++) {
            shadow_alloc(model, 100 + 2 * layer + token % 2, (100 + token) * 8 * KIB, 0);
            shadow_free(model, 100 + 2 * layer + (token + 1) % 2);
        }
        if (marked)
            CHECK_OK(wsp_step(model->pool));
        warm = token == 59 ? stats_of(model->pool) : warm;
    }
    CHECK_EQ(stats_of(model->pool).plan_hits - warm.plan_hits, 30 * step.count / 2);
    /* Paged memory keeps the holes that the cache leaves, to save faults. */
    check_held(model, model->counter->page_bytes ? 130 : 110);
}

TEST(a_large_growing_cache_is_mapped_in_huge_pages) {
    counting_device counter = {.page_bytes = 64 * KIB};
    shadow model = {counting_pool(&counter, 0), .counter = &counter};
    program step = network(6, UNIT / 8, false);
    size_t warm_bytes = 0, warm_calls = 0;
    for (size_t token = 0; token < 90; token++) {
        run_step(&model, &step, false);
        for (size_t layer = 0; layer < 24; layer++) {
            shadow_alloc(&model, 100 + 2 * layer + token % 2, (100 + token) * 8 * KIB, 0);
            shadow_free(&model, 100 + 2 * layer + (token + 1) % 2);
        }
        CHECK_OK(wsp_step(model.pool));
        if (token == 30)
            warm_bytes = counter.held_bytes, warm_calls = counter.allocs;
        if (token > 30)
            CHECK_EQ((counter.held_bytes - warm_bytes) % (2 * MIB), 0);
    }
    CHECK_LE(warm_calls + 1, counter.allocs);
    shadow_finish(&model);
}

TEST_EACH_WAY(changing_lengths_converge_on_a_plan_for_the_longest) {
    uint64_t seed = 5;
    for (size_t turn = 0; turn < 60; turn++) {
        size_t length = turn == 40 ? 512 : 32 + check_random(&seed) % 300;
        program step = network(12, length * 4 * KIB, false);
        run_step(model, &step, marked);
    }
    program longest = network(12, 2 * MIB, false);
    check_planned(model, &longest, 2, marked);
    CHECK_EQ(stats_of(model->pool).last_miss, WSP_MISS_LARGER);
    CHECK_LE(model->counter->peak_held_bytes, stats_of(model->pool).peak_live_bytes * 11 / 10);
}

TEST_EACH_WAY(expert_routing_that_changes_the_number_of_calls_is_planned_around) {
    uint64_t seed = 9;
    wsp_stats warm = {0};
    for (size_t token = 0; token < 60; token++) {
        for (size_t layer = 0; layer < 4; layer++) {
            shadow_alloc(model, layer % 2, UNIT + layer * 64, 0);
            shadow_free(model, (layer + 1) % 2);
            for (size_t expert = 12 + check_random(&seed) % 4; expert--;) {
                size_t rows = 1 + check_random(&seed) % 4;
                shadow_alloc(model, 2, rows * 512, 0);
                shadow_alloc(model, 3, rows * 2048, 0);
                shadow_free(model, 2);
                shadow_free(model, 3);
            }
        }
        shadow_alloc(model, 4, 8 * UNIT, 0);
        shadow_free(model, 1);
        shadow_free(model, 4);
        if (marked)
            CHECK_OK(wsp_step(model->pool));
        warm = token == 39 ? stats_of(model->pool) : warm;
    }
    wsp_stats stats = stats_of(model->pool);
    /* Without marks, loops this irregular are safe, but the plan often loses its place. */
    if (!marked)
        return;
    CHECK_LE((stats.allocations - warm.allocations) * 8, (stats.plan_hits - warm.plan_hits) * 10);
    check_held(model, 110);
}

TEST_EACH_WAY(training_and_evaluation_that_alternate_share_one_plan) {
    program both = network(10, UNIT, true), evaluation = network(10, UNIT, false);
    wsp_stats warm = {0};
    for (size_t turn = 0; turn < 12; turn++) {
        run_steps(model, &both, 1, marked);
        run_steps(model, &evaluation, 1, marked);
        warm = turn == 7 ? stats_of(model->pool) : warm;
    }
    wsp_stats stats = stats_of(model->pool);
    CHECK_EQ(stats.plan_hits - warm.plan_hits, stats.allocations - warm.allocations);
    check_held(model, 102);
}

TEST_EACH_WAY(a_program_that_changes_for_good_gets_a_new_plan) {
    program before = network(20, UNIT, true), after = network(9, UNIT / 2, false);
    run_steps(model, &before, 10, marked);
    run_steps(model, &after, 400, marked);
    check_planned(model, &after, 5, marked);
}

TEST_EACH_WAY(alignment_is_kept_under_a_plan) {
    wsp_stats warm = {0};
    for (size_t turn = 0; turn < 60; turn++) {
        shadow_alloc(model, 0, 100, 0);
        shadow_alloc(model, 1, 5000, 4 * KIB);
        shadow_alloc(model, 2, 70001, turn < 30 ? 0 : 2 * MIB);
        for (size_t id = 0; id < 3; id++)
            shadow_free(model, id);
        if (marked)
            CHECK_OK(wsp_step(model->pool));
        warm = turn == 19 ? stats_of(model->pool) : warm;
    }
    CHECK_LE(30, stats_of(model->pool).plan_hits - warm.plan_hits);
}

TEST_EACH_WAY(a_wrong_free_under_a_plan_is_an_error_and_changes_nothing) {
    program step = network(6, UNIT, true);
    run_steps(model, &step, 8, marked);
    for (const call *next = step.calls; next < step.calls + step.count; next++) {
        unsigned char *ptr = model->buffers[next->id].ptr;
        if (next->bytes) {
            shadow_alloc(model, next->id, next->bytes, 0);
            continue;
        }
        CHECK_OK(wsp_free(model->pool, NULL));
        CHECK_EQ(wsp_free(model->pool, (void *)((uintptr_t)ptr + 8)), WSP_E_UNKNOWN_POINTER);
        shadow_free(model, next->id);
        CHECK_FAILS(wsp_free(model->pool, ptr), WSP_E_UNKNOWN_POINTER, "freed already");
    }
    if (marked)
        CHECK_OK(wsp_step(model->pool));
    check_planned(model, &step, 2, marked);
}

TEST_EACH_WAY(trim_takes_the_plans_memory_from_around_live_buffers) {
    program step = network(12, UNIT, true), start = step;
    run_steps(model, &step, 8, marked);
    start.count = 8;
    run_step(model, &start, false);
    CHECK_OK(wsp_trim(model->pool, 0));
    shadow_check(model);
    CHECK(!stats_of(model->pool).plan_active);
    CHECK_EQ(stats_of(model->pool).last_miss, WSP_MISS_MEMORY);
    run_steps(model, &step, 20, marked);
    check_planned(model, &step, 2, marked);
}

TEST_EACH_WAY(a_plan_gives_way_to_a_request_that_would_not_fit_beside_it) {
    program step = network(12, UNIT, true);
    run_steps(model, &step, 8, marked);
    size_t held = (size_t)stats_of(model->pool).held_bytes;
    CHECK_OK(wsp_set_limit(model->pool, held + UNIT));
    shadow_alloc(model, 500, held + UNIT / 2, 0);
    shadow_free(model, 500);
    run_steps(model, &step, 20, marked);
    check_planned(model, &step, 2, marked);
}

TEST_EACH_WAY(a_plan_lives_in_the_reserve_and_calls_no_device) {
    program step = network(12, UNIT, true);
    CHECK_OK(wsp_reserve(model->pool, 64 * UNIT));
    run_steps(model, &step, 8, marked);
    check_planned(model, &step, 300, marked);
    CHECK_EQ(model->counter->allocs + model->counter->frees, 1);
}

TEST_EACH_WAY(a_plan_made_for_a_spike_decays) {
    program spike = network(4, 64 * UNIT, true), usual = network(4, UNIT, true);
    run_steps(model, &spike, 8, marked);
    run_steps(model, &usual, 500, marked);
    check_planned(model, &usual, 2, marked);
    CHECK_LE(stats_of(model->pool).held_bytes, 16 * UNIT);
}

TEST_EACH_WAY(a_program_with_no_pattern_gets_no_plan_and_bounded_records) {
    uint64_t seed = 1;
    for (size_t i = 0; i < 150000; i++) {
        shadow_alloc(model, check_random(&seed) % 16, 1 + check_random(&seed) % 5000, 0);
        if (marked && i % 100 == 0)
            CHECK_OK(wsp_step(model->pool));
    }
    CHECK_EQ(stats_of(model->pool).plans_built, 0);
    CHECK_LE(stats_of(model->pool).bookkeeping_bytes, 100 * KIB);
    /* It is still listening. */
    program step = network(12, UNIT, true);
    for (size_t id = 0; id < 16; id++)
        shadow_free(model, id);
    run_steps(model, &step, 12000, marked);
    check_planned(model, &step, 2, marked);
}

TEST(waiting_for_a_plan_that_never_comes_costs_few_calls_on_paged_memory) {
    size_t calls[2];
    for (size_t learns = 0; learns < 2; learns++) {
        counting_device counter = {.page_bytes = 64 * KIB};
        shadow model = {counting_pool(&counter, learns ? 0 : WSP_POOL_NO_LEARNING),
                        .counter = &counter};
        uint64_t seed = 2;
        for (size_t i = 1; i <= 30000; i++) {
            size_t least = (size_t)64 << check_random(&seed) % 14;
            size_t bytes = least + check_random(&seed) % least;
            shadow_alloc(&model, check_random(&seed) % 200, bytes, 0);
            if (i % 2000 == 0)
                CHECK_OK(wsp_step(model.pool));
        }
        calls[learns] = counter.allocs + counter.frees;
        shadow_finish(&model);
    }
    CHECK_LE(calls[1], calls[0] * 3 / 2);
}

TEST(learning_can_be_turned_off) {
    counting_device counter = {0};
    shadow model = {counting_pool(&counter, WSP_POOL_NO_LEARNING), .counter = &counter};
    program step = network(12, UNIT, true);
    run_steps(&model, &step, 20, true);
    size_t calls = counter.allocs + counter.frees;
    run_steps(&model, &step, 20, true);
    CHECK_EQ(stats_of(model.pool).plan_hits, 0);
    CHECK_EQ(counter.allocs + counter.frees, calls);
    shadow_finish(&model);
}

/* ---- Departures, at every position of a step ---- */

typedef enum {
    LARGER,
    EXTRA,
    EXTRA_KEPT,
    MISSING,
    LATE,
    EARLY,
    NEVER_FREED,
    DEPARTURES
} departure;

static void move_call(program *step, size_t from, size_t to) {
    call moved = step->calls[from];
    if (from < to)
        memmove(&step->calls[from], &step->calls[from + 1], (to - from) * sizeof moved);
    else
        memmove(&step->calls[to + 1], &step->calls[to], (from - to) * sizeof moved);
    step->calls[to] = moved;
}

static void insert_call(program *step, size_t at, call extra) {
    step->calls[step->count++] = extra;
    move_call(step, step->count - 1, at);
}

static program depart(program step, departure how, size_t at) {
    call *target = &step.calls[at];
    if (how == LARGER) {
        target->bytes *= 3;
    } else if (how == EXTRA || how == EXTRA_KEPT) {
        if (how == EXTRA)
            insert_call(&step, at, (call){200, 0});
        insert_call(&step, at, (call){200, 700});
    } else if (how == MISSING) {
        move_call(&step, at, --step.count);
    } else if (how == LATE) {
        move_call(&step, at, at + 4 < step.count ? at + 4 : step.count - 1);
    } else if (how == EARLY) {
        move_call(&step, at, at > 2 ? at - 2 : 0);
    } else if (target->bytes) {
        target->id = 201;
    }
    return step;
}

static void *take_memory(void *context, size_t bytes, size_t alignment) {
    (void)context;
    return aligned_alloc(alignment, bytes);
}

static void give_memory(void *context, void *ptr, size_t bytes) {
    (void)context, (void)bytes;
    free(ptr);
}

/* Real memory that is not the host device, whose frees a sanitizer's quarantine would delay. */
static wsp_pool *malloc_pool(void) {
    wsp_device_ops ops = {.struct_size = sizeof ops, .alloc = take_memory, .free = give_memory};
    wsp_device *device = NULL;
    CHECK_OK(wsp_device_custom(&ops, &device));
    return pool_owning(device, NULL);
}

TEST(no_departure_at_any_position_damages_a_buffer_and_the_plan_returns) {
    program step = network(4, 20 * KIB, true);
    for (int marked = 0; marked < 2; marked++) {
        for (departure how = LARGER; how < DEPARTURES; how++) {
            for (size_t at = 0; at < step.count; at++) {
                shadow model = {.pool = malloc_pool()};
                program odd = depart(step, how, at);
                run_steps(&model, &step, 7, marked);
                CHECK(stats_of(model.pool).plan_active);
                run_step(&model, &odd, marked);
                shadow_check(&model);
                run_steps(&model, &step, 30, marked);
                uint64_t hits = stats_of(model.pool).plan_hits;
                run_steps(&model, &step, 4, marked);
                CHECK_LE(hits + step.count, stats_of(model.pool).plan_hits);
                shadow_finish(&model);
            }
        }
    }
}

static wsp_miss miss_after(const program *usual, const program *odd) {
    counting_device counter = {0};
    shadow model = {counting_pool(&counter, 0), .counter = &counter};
    run_steps(&model, usual, 5, true);
    CHECK_EQ(stats_of(model.pool).last_miss, WSP_MISS_NONE);
    run_step(&model, odd, true);
    wsp_miss miss = stats_of(model.pool).last_miss;
    shadow_finish(&model);
    return miss;
}

TEST(statistics_say_why_the_plan_last_missed) {
    program usual = {{{0, 900}, {1, 800}, {1, 0}, {0, 0}}, 4};
    CHECK_EQ(miss_after(&usual, &(program){{{0, 900}, {1, 9000}, {1, 0}, {0, 0}}, 4}),
             WSP_MISS_LARGER);
    CHECK_EQ(
        miss_after(&usual, &(program){{{0, 900}, {1, 800}, {2, 8}, {2, 0}, {1, 0}, {0, 0}}, 6}),
        WSP_MISS_EXTRA_CALL);
    CHECK_EQ(miss_after(&usual, &(program){{{0, 900}, {0, 0}}, 2}), WSP_MISS_MISSING_CALL);
    CHECK_EQ(miss_after(&usual, &(program){{{0, 900}, {1, 800}, {0, 0}, {1, 0}}, 4}),
             WSP_MISS_EARLY_FREE);
    CHECK_EQ(miss_after(&usual, &(program){{{0, 900}, {1, 800}, {1, 0}}, 3}), WSP_MISS_LATE_FREE);
    CHECK(strcmp(wsp_miss_text(WSP_MISS_LATE_FREE), "late free") == 0);
    CHECK(strcmp(wsp_miss_text((wsp_miss)7), "unknown") == 0);
}
