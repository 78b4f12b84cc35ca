/* Step plans with no memory for their records, damaged records, and odd plan files. */
#include "pool/steps/learner.h"
#include "programs.h"

#include <wspool/inspect.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static counting_device counter;
static shadow model;
static char path[64];

static void open_model(size_t page_bytes) {
    counter = (counting_device){.page_bytes = page_bytes};
    model = (shadow){counting_pool(&counter, 0), .counter = &counter};
    snprintf(path, sizeof path, "edges-%ld.plan", (long)getpid());
}

static void close_model(void) {
    shadow_finish(&model);
    remove(path);
}

static void fill(size_t count, size_t bytes) {
    for (size_t id = 0; id < count; id++)
        shadow_alloc(&model, id, bytes + id * KIB, 0);
}

static void empty(size_t count) {
    while (count--)
        shadow_free(&model, count);
}

static void run_wide_steps(size_t steps, size_t width) {
    while (steps--) {
        fill(width, 128 * KIB);
        empty(width);
        CHECK_OK(wsp_step(model.pool));
    }
}

/* Each of these takes the live slots from the plan, which needs a record for every one. */
static void disturb_plan(unsigned way) {
    wsp_status status = WSP_OK;
    if (way == 0)
        status = wsp_trim(model.pool, 0);
    else if (way == 1)
        status = wsp_load_plan(model.pool, path);
    else
        shadow_alloc(&model, 500, 2 * MIB, 0);
    CHECK(!status || status == WSP_E_OUT_OF_MEMORY);
}

TEST(a_plan_that_cannot_hand_over_its_live_buffers_keeps_them) {
    for (unsigned way = 0; way < 6; way++) {
        for (size_t nth = 1, left = 0; !left; nth++) {
            open_model(way < 3 ? 0 : 64 * KIB);
            run_wide_steps(6, 40);
            CHECK_OK(wsp_save_plan(model.pool, path));
            fill(36, 128 * KIB);
            model.may_fail = true;
            wspi_fail_allocation(nth);
            disturb_plan(way % 3);
            left = wspi_fail_allocation(0);
            model.may_fail = false;
            shadow_check(&model);
            shadow_free(&model, 500);
            run_wide_steps(12, 40);
            CHECK(stats_of(model.pool).plan_active);
            close_model();
        }
    }
}

TEST(a_host_that_often_has_no_memory_damages_no_buffer) {
    size_t failures = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        open_model(seed % 2 ? 64 * KIB : 0);
        model.may_fail = true;
        uint64_t state = seed;
        for (size_t round = 0; round < 6; round++) {
            program step = network(2 + check_random(&state) % 40, 64 * KIB, round % 3);
            size_t nth = 1 + check_random(&state) % 4;
            for (size_t i = 0; i < 6 * step.count; i++) {
                call next = step.calls[i % step.count];
                bool armed = check_random(&state) % 3 < round % 4;
                wspi_fail_allocation(armed ? nth : 0);
                if (!next.bytes)
                    shadow_free(&model, next.id);
                else if (check_random(&state) % 200)
                    shadow_alloc(&model, next.id, next.bytes, 0);
                else
                    shadow_resize(&model, next.id, next.bytes);
                if (seed % 4 < 2 && (i + 1) % step.count == 0)
                    CHECK_OK(wsp_step(model.pool));
                failures += !wspi_fail_allocation(0) && armed;
            }
            shadow_check(&model);
        }
        close_model();
    }
    CHECK(failures > 100);
}

#define CHECK_NOTICED(field, value, text)                                                          \
    do {                                                                                           \
        uint64_t saved_ = (field);                                                                 \
        (field) = (value);                                                                         \
        CHECK_FAILS(wsp_check(model.pool), WSP_E_CORRUPT, text);                                   \
        (field) = saved_;                                                                          \
    } while (0)

TEST(a_check_notices_each_kind_of_damage_to_the_records) {
    open_model(0);
    run_wide_steps(6, 8);
    fill(2, 128 * KIB);
    wsp_pool *pool = model.pool;
    wspi_entry *entries = pool->learner->tape.entries;
    wspi_block *planned = &pool->heap.blocks[pool->learner->layout.segments[0].block];
    CHECK_NOTICED(pool->live_bytes, 1, "do not add up");
    CHECK_NOTICED(pool->frees, 1, "do not add up");
    CHECK_NOTICED(planned->size, 0, "tile");
    CHECK_NOTICED(entries[2].bytes, 1, "outside its time");
    CHECK_NOTICED(entries[5].bytes, 1, "outside its time");
    CHECK_NOTICED(entries[0].limit, 1, "outside its place");
    size_t bytes = 0;
    CHECK_EQ(wsp_buffer_size(pool, (void *)(entries[0].address + 64), &bytes),
             WSP_E_UNKNOWN_POINTER);
    close_model();
}

static wsp_status load_text(const char *lines) {
    FILE *file = fopen(path, "w");
    CHECK(file && fprintf(file, "wspool-plan 1\n%s\n", lines) > 0 && !fclose(file));
    return wsp_load_plan(model.pool, path);
}

TEST(each_impossible_number_in_a_plan_file_is_named) {
    static const char *const cases[][2] = {
        {"tape -4 2 0 2 1 0", "number is missing"},
        {"tape x 2 0 2 1 0", "number is missing"},
        {"tape 4 5 0 2 1 0", "do not agree"},
        {"tape 4 2 4 2 1 0", "do not agree"},
        {"tape 4 2 0 0 1 0", "do not agree"},
        {"tape 4 2 0 2 1 18446744073709551615", "too large"},
        {"tape 4 2 0 2 1 0\nslot 2 3 64 1 0\nslot 0 1 64 1 0", "out of order"},
        {"tape 4 2 0 2 1 0\nslot 0 1 2305843009213693952 1 0", "size is too large"},
        {"tape 4 2 0 2 1 0\nslot 0 1 64 1152921504606846976 0", "alignment is too large"},
    };
    open_model(0);
    for (size_t i = 0; i < WSPI_COUNT(cases); i++)
        CHECK_FAILS(load_text(cases[i][0]), WSP_E_FORMAT, cases[i][1]);
    close_model();
}

/* Begins with a call that no step has, varies its sizes, and keeps a buffer from every step. */
static void run_uneven_program(bool marked) {
    shadow_alloc(&model, 900, 777, 0);
    for (size_t step = 0; step < (marked ? 60 : 700); step++) {
        fill(10, (128 + step % 7 * step % 5) * KIB);
        shadow_alloc(&model, 100 + step, 300, 0);
        empty(10);
        if (marked)
            CHECK_OK(wsp_step(model.pool));
    }
}

TEST(a_plan_with_varying_and_lasting_slots_can_be_saved_and_used) {
    for (int marked = 0; marked < 2; marked++) {
        open_model(0);
        run_uneven_program(marked);
        CHECK_OK(wsp_save_plan(model.pool, path));
        shadow_finish(&model);
        open_model(0);
        CHECK_OK(wsp_load_plan(model.pool, path));
        run_uneven_program(marked);
        CHECK_LE(400, stats_of(model.pool).plan_hits);
        close_model();
    }
}

TEST(loading_a_plan_wakes_a_pool_that_had_given_up_learning) {
    open_model(0);
    run_wide_steps(6, 8);
    CHECK_OK(wsp_save_plan(model.pool, path));
    uint64_t seed = 1;
    for (size_t i = 0; i < 400000 && !model.pool->learner->asleep; i++)
        shadow_alloc(&model, check_random(&seed) % 16, 1 + check_random(&seed) % 9000, 0);
    CHECK(model.pool->learner->asleep);
    shadow_resize(&model, 3, 1);
    empty(16);
    CHECK_OK(wsp_load_plan(model.pool, path));
    uint64_t hits = stats_of(model.pool).plan_hits;
    run_wide_steps(4, 8);
    CHECK_LE(hits + 24, stats_of(model.pool).plan_hits);
    close_model();
}

TEST(the_environment_can_turn_learning_off) {
    CHECK(!setenv("WSPOOL_LEARN", "0", 1));
    open_model(0);
    CHECK(!unsetenv("WSPOOL_LEARN"));
    run_wide_steps(8, 8);
    CHECK_EQ(stats_of(model.pool).plans_built, 0);
    close_model();
}
