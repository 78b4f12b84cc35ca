/* Quick mode and the verifier, as the pool uses them. */
#include "problems.h"

#include <wspool/trace.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST 120

static size_t random_items(wspi_plan_item *items, size_t most, int64_t period, uint64_t *seed) {
    size_t count = 1 + random_below(seed, most);
    for (size_t i = 0; i < count; i++) {
        items[i] = (wspi_plan_item){.size = random_below(seed, 20)};
        items[i].alignment = random_below(seed, 2) ? random_below(seed, 9) : 0;
        items[i].lower = (int64_t)random_below(seed, period ? period : 100);
        items[i].upper = items[i].lower + 1 + (int64_t)random_below(seed, period ? period : 30);
    }
    return count;
}

static int64_t random_period(uint64_t *seed) {
    return random_below(seed, 3) ? 1 + (int64_t)random_below(seed, 100) : 0;
}

static uint64_t bound_by_brute_force(const wspi_plan_item *items, size_t count, int64_t period) {
    uint64_t bound = 0;
    for (const wspi_plan_item *at = items; at < items + count; at++) {
        uint64_t load = 0;
        for (const wspi_plan_item *item = items; item < items + count; item++)
            if ((item->lower <= at->lower && at->lower < item->upper) ||
                (period && at->lower + period < item->upper))
                load += item->size;
        if (at->fixed && at->size && at->offset + at->size > load)
            load = at->offset + at->size;
        bound = load > bound ? load : bound;
    }
    return bound;
}

TEST(random_plans_are_valid_and_state_their_height_and_bound) {
    uint64_t seed = 1;
    for (int round = 0; round < 600; round++) {
        wspi_plan_item items[MOST];
        int64_t period = random_period(&seed);
        size_t count = random_items(items, MOST, period, &seed), fixed = random_below(&seed, 4);
        for (size_t i = 0; i < fixed && i < count; i++) {
            items[i].fixed = true;
            items[i].alignment = 1;
            items[i].offset = 50 * i + 7;
            if (round % 3) { /* a wall */
                items[i].lower = period ? items[i].lower : 0;
                items[i].upper = items[i].lower + (period ? period : 200);
            }
        }
        uint64_t height, bound, top = 0;
        CHECK_OK(wspi_plan_quick(items, count, period, &height, &bound));
        CHECK(plan_is_valid(items, count, period));
        CHECK_OK(wspi_plan_verify(items, count, period));
        for (size_t i = 0; i < count; i++) {
            CHECK(!items[i].fixed || items[i].offset == 50 * i + 7);
            if (items[i].size && items[i].offset + items[i].size > top)
                top = items[i].offset + items[i].size;
        }
        CHECK_EQ(height, top);
        CHECK_EQ(bound, bound_by_brute_force(items, count, period));
    }
}

TEST(the_verifier_agrees_with_comparing_every_pair) {
    uint64_t seed = 2;
    int valid = 0, rounds = 3000;
    for (int round = 0; round < rounds; round++) {
        wspi_plan_item items[MOST];
        int64_t period = random_period(&seed);
        size_t count = random_items(items, round % 50 ? 10 : MOST, period, &seed);
        CHECK_OK(wspi_plan_quick(items, count, period, NULL, NULL));
        items[random_below(&seed, count)].offset = random_below(&seed, 60);
        bool expected = plan_is_valid(items, count, period);
        CHECK_EQ(wspi_plan_verify(items, count, period) == WSP_OK, expected);
        valid += expected;
    }
    CHECK(valid > rounds / 10 && valid < rounds * 9 / 10);
}

TEST(the_verifier_finds_an_overlap_with_thousands_of_dead_buffers_between) {
    size_t count = 10000;
    wspi_plan_item *items = calloc(count, sizeof *items);
    CHECK(items);
    for (size_t i = 0; i < count; i++)
        items[i] = (wspi_plan_item){.size = 1, .offset = i, .upper = 1};
    for (int64_t later = 0; later < 2; later++) {
        items[0] = (wspi_plan_item){.size = count, .lower = 1 + later, .upper = 4};
        items[count - 1].lower = 2 - later;
        items[count - 1].upper = 4;
        CHECK_FAILS(wspi_plan_verify(items, count, 0), WSP_E_INVALID, "9999: overlaps buffer 0");
    }
    free(items);
}

TEST(a_lifetime_that_wraps_meets_the_start_of_the_next_period) {
    wspi_plan_item items[] = {{.size = 8, .lower = 8, .upper = 13},
                              {.size = 8, .lower = 2, .upper = 5},
                              {.size = 8, .lower = 5, .upper = 8}};
    CHECK_FAILS(wspi_plan_verify(items, 3, 10), WSP_E_INVALID, "overlaps");
    CHECK_OK(wspi_plan_verify(items, 3, 11));
    uint64_t height;
    CHECK_OK(wspi_plan_quick(items, 3, 10, &height, NULL));
    CHECK_EQ(height, 16);
}

TEST(lifetimes_outside_the_period_are_refused) {
    wspi_plan_item item = {.size = 1, .lower = 10, .upper = 11};
    CHECK_FAILS(wspi_plan_quick(&item, 1, 10, NULL, NULL), WSP_E_INVALID, "within the period");
    item.lower = 0;
    CHECK_FAILS(wspi_plan_quick(&item, 1, 10, NULL, NULL), WSP_E_INVALID, "no longer");
    CHECK_FAILS(wspi_plan_quick(&item, 1, -1, NULL, NULL), WSP_E_INVALID, "negative");
}

TEST(gaps_between_walls_are_filled_before_the_space_above) {
    wspi_plan_item items[] = {{.size = 1, .offset = 30, .upper = 9, .fixed = true},
                              {.size = 1, .offset = 131, .upper = 9, .fixed = true},
                              {.size = 10, .upper = 9},
                              {.size = 20, .upper = 9},
                              {.size = 100, .lower = 3, .upper = 4},
                              {.size = 150, .lower = 3, .upper = 5}};
    uint64_t height;
    CHECK_OK(wspi_plan_quick(items, 6, 9, &height, NULL));
    CHECK_EQ(items[4].offset, 31);
    CHECK_EQ(items[5].offset, 132);
    CHECK_EQ(height, 282);
}

TEST(a_training_step_with_thousands_live_packs_within_one_percent) {
    int64_t layers = 3000;
    uint64_t seed = 3, height, bound;
    wspi_plan_item *items = calloc(3 * layers, sizeof *items);
    CHECK(items);
    for (int64_t i = 0; i < layers; i++) {
        int64_t back = 4 * layers - 2 * i;
        int64_t spans[3][2] = {{2 * i, back}, {2 * i, 2 * i + 3}, {back - 1, 4 * layers + 1}};
        for (int k = 0; k < 3; k++)
            items[3 * i + k] = (wspi_plan_item){.size = (uint64_t)64 << random_below(&seed, 12),
                                                .lower = spans[k][0],
                                                .upper = spans[k][1]};
    }
    CHECK_OK(wspi_plan_quick(items, 3 * layers, 0, &height, &bound));
    CHECK_OK(wspi_plan_verify(items, 3 * layers, 0));
    CHECK_LE(height, bound + bound / 100);
    free(items);
}

/* The buffers that are born and die within the trace's fourth step. */
static size_t fourth_step(const wsp_trace_view *view, wspi_plan_item *items) {
    size_t count = 0, first = SIZE_MAX;
    for (size_t i = 0, step = 0; step < 4; i++) {
        wsp_trace_event event = view->events[i];
        step += event.kind == WSP_EVENT_STEP;
        if (step == 3 && event.kind == WSP_EVENT_ALLOC) {
            first = count ? first : event.buffer;
            items[count++] = (wspi_plan_item){.lower = (int64_t)i, .upper = (int64_t)i + 1};
        } else if (event.kind == WSP_EVENT_FREE && event.buffer >= first) {
            items[event.buffer - first].upper = (int64_t)i;
            items[event.buffer - first].size = (view->buffers[event.buffer].bytes + 63) / 64 * 64;
        }
    }
    return count;
}

TEST(a_step_of_each_repeating_trace_packs_within_half_a_percent) {
    const char *names[] = {"resnet50-infer", "vit-infer", "gpt2-train", "resnet18-train",
                           "numpy-stencil"};
    for (size_t i = 0; i < WSPI_COUNT(names); i++) {
        char path[1024];
        snprintf(path, sizeof path, "%s/traces/%s.csv", SHARED_DATA, names[i]);
        wsp_trace *trace;
        wsp_status status = wsp_trace_read(path, &trace);
        if (status == WSP_E_IO)
            SKIP("the shared traces are absent");
        CHECK_OK(status);
        wsp_trace_view view = {.struct_size = sizeof view};
        CHECK_OK(wsp_trace_get_view(trace, &view));
        wspi_plan_item *items = calloc(view.buffer_count, sizeof *items);
        CHECK(items);
        uint64_t height, bound;
        CHECK_OK(wspi_plan_quick(items, fourth_step(&view, items), 0, &height, &bound));
        CHECK(bound > MIB);
        CHECK_LE(height, bound + bound / 200);
        free(items);
        wsp_trace_destroy(trace);
    }
}
