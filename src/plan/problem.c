/* From the caller's items to boxes over sections, and back. */
#include "plan/problem.h"

#include "plan/sort.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* No planner goes higher than all the boxes stacked on the fixed ones, so if that height does
 * not overflow, nothing does. */
static wsp_status problem_check_total(wspi_problem *problem, const wspi_plan_item *items,
                                      size_t count, wspi_plan_blame *blame) {
    for (size_t i = 0; i < count; i++)
        if (items[i].fixed && items[i].size)
            problem->fixed_height =
                wspi_max64(problem->fixed_height, items[i].offset + items[i].size);
    uint64_t room = WSPI_PLAN_MAX_BYTES - problem->fixed_height;
    for (size_t i = 0; i < count; i++) {
        if (items[i].fixed || !items[i].size)
            continue;
        uint64_t padding = items[i].alignment ? items[i].alignment - 1 : 0;
        if (items[i].size > room || padding > room - items[i].size) {
            blame->item = i;
            return WSPI_FAIL(WSP_E_INVALID,
                             "buffer %zu: size %" PRIu64 " at alignment %" PRIu64
                             " makes the total of all sizes overflow 63 bits",
                             i, items[i].size, padding + 1);
        }
        room -= items[i].size + padding;
    }
    return WSP_OK;
}

static void problem_add_box(wspi_problem *problem, const wspi_plan_item *items, uint32_t index) {
    problem->offsets[problem->count] = items[index].offset;
    problem->boxes[problem->count++] = (wspi_box){
        .size = items[index].size,
        .alignment = wspi_max64(items[index].alignment, 1),
        .duration = (uint64_t)items[index].upper - (uint64_t)items[index].lower,
        .item = index,
    };
}

static void problem_add_boxes(wspi_problem *problem, const wspi_plan_item *items, size_t count,
                              wspi_keyed *fixed) {
    size_t fixed_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (items[i].size && items[i].fixed)
            fixed[fixed_count++] = (wspi_keyed){items[i].offset, i};
        else if (items[i].size)
            problem_add_box(problem, items, i);
    }
    problem->movable = problem->count;
    wspi_sort_keyed(fixed, fixed_count);
    for (size_t i = 0; i < fixed_count; i++)
        problem_add_box(problem, items, fixed[i].index);
}

/* A section closes at each death that follows a birth. */
static void problem_cut_sections(wspi_problem *problem, const wspi_plan_item *items, int64_t period,
                                 wspi_keyed *events) {
    uint32_t count = problem->count;
    bool open = false;
    for (uint32_t i = 0; i < count; i++) {
        const wspi_plan_item *item = &items[problem->boxes[i].item];
        bool wraps = period && item->upper > period;
        events[i] = (wspi_keyed){wspi_time_key(item->upper - (wraps ? period : 0)), i};
        events[count + i] = (wspi_keyed){wspi_time_key(item->lower), count + i};
        open |= wraps;
    }
    wspi_sort_keyed(events, 2 * (size_t)count);
    for (uint32_t i = 0; i < 2 * count; i++) {
        bool birth = events[i].index >= count;
        problem->sections += open && !birth;
        open = birth;
        if (birth)
            problem->boxes[events[i].index - count].first = problem->sections;
        else
            problem->boxes[events[i].index].end = problem->sections;
    }
    problem->sections += open;

    problem->only_walls = true;
    for (uint32_t i = 0; i < count; i++) {
        wspi_box *box = &problem->boxes[i];
        if (box->end == box->first) {
            box->first = 0;
            box->end = problem->sections;
        } else if (box->end < box->first) {
            box->end += problem->sections;
            problem->wraps = true;
        }
        if (i >= problem->movable && box->end - box->first < problem->sections)
            problem->only_walls = false;
    }
}

static void problem_sum_loads(wspi_problem *problem) {
    uint64_t *load = problem->load;
    for (uint32_t i = 0; i < problem->count; i++) {
        const wspi_box *box = &problem->boxes[i];
        bool wraps = box->end > problem->sections;
        load[box->first] += box->size;
        load[box->end - (wraps ? problem->sections : 0)] -= box->size;
        load[0] += wraps ? box->size : 0;
    }
    problem->lower_bound = problem->fixed_height;
    for (uint32_t s = 0; s < problem->sections; s++) {
        load[s] += s ? load[s - 1] : 0;
        problem->lower_bound = wspi_max64(problem->lower_bound, load[s]);
    }
}

wsp_status wspi_problem_create(wspi_problem *problem, const wspi_plan_item *items, size_t count,
                               int64_t period, wspi_plan_blame *blame) {
    *problem = (wspi_problem){.height = UINT64_MAX};
    wsp_status status = wspi_plan_check(items, count, period, true, blame);
    if (status == WSP_OK)
        status = problem_check_total(problem, items, count, blame);
    if (status != WSP_OK)
        return status;

    wspi_keyed *scratch = wspi_calloc(4 * count + 1, sizeof *scratch);
    problem->boxes = wspi_calloc(count + 1, sizeof *problem->boxes);
    problem->offsets = wspi_calloc(count + 1, sizeof *problem->offsets);
    problem->load = wspi_calloc(count + 2, sizeof *problem->load);
    if (scratch && problem->boxes && problem->offsets && problem->load) {
        problem_add_boxes(problem, items, count, scratch);
        problem_cut_sections(problem, items, period, scratch);
        problem_sum_loads(problem);
        if (!problem->movable)
            problem->height = problem->fixed_height;
    } else {
        status = WSP_E_OUT_OF_MEMORY;
    }
    free(scratch);
    return status;
}

void wspi_problem_destroy(wspi_problem *problem) {
    free(problem->boxes);
    free(problem->offsets);
    free(problem->load);
}

uint64_t wspi_problem_offer(wspi_problem *problem, const uint64_t *offsets) {
    uint64_t height = problem->fixed_height;
    for (uint32_t i = 0; i < problem->movable; i++)
        height = wspi_max64(height, offsets[i] + problem->boxes[i].size);
    if (height < problem->height) {
        problem->height = height;
        memcpy(problem->offsets, offsets, problem->movable * sizeof *offsets);
    }
    return height;
}

void wspi_problem_store(const wspi_problem *problem, wspi_plan_item *items, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!items[i].fixed)
            items[i].offset = 0;
    for (uint32_t i = 0; i < problem->movable; i++)
        items[problem->boxes[i].item].offset = problem->offsets[i];
}

uint64_t wspi_problem_grain(const wspi_problem *problem) {
    uint64_t grain = 0;
    for (uint32_t i = 0; i < problem->count; i++)
        grain = wspi_gcd(i < problem->movable ? problem->boxes[i].alignment : problem->offsets[i],
                         grain);
    return wspi_max64(grain, 1);
}
