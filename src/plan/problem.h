/* A planning problem in the form that the planners share, with the best plan so far.
 *
 * Time is cut into sections, one for each largest set of buffers that are live together. Two
 * buffers are live together exactly when they share a section. */
#ifndef WSPI_PLAN_PROBLEM_H
#define WSPI_PLAN_PROBLEM_H

#include "plan/verify.h"

typedef struct {
    uint64_t size, alignment;
    uint64_t duration;   /* in the caller's time */
    uint32_t first, end; /* sections; in cyclic time `end` may pass the last one, and wraps */
    uint32_t item;       /* the caller's index */
} wspi_box;

typedef struct {
    wspi_box *boxes;   /* those to place, then the fixed ones by offset; none has size 0 */
    uint64_t *offsets; /* the best plan, by box */
    uint64_t *load;    /* live bytes, by section */
    uint32_t movable, count, sections;
    bool wraps;      /* some lifetime does */
    bool only_walls; /* every fixed box lives throughout */
    uint64_t fixed_height;
    uint64_t height; /* of the best plan; UINT64_MAX before the first */
    uint64_t lower_bound;
    uint64_t work; /* done so far, in units of very roughly a nanosecond */
} wspi_problem;

/* Checks the items. Destroy the problem whether or not this fails. */
wsp_status wspi_problem_create(wspi_problem *problem, const wspi_plan_item *items, size_t count,
                               int64_t period, wspi_plan_blame *blame);
void wspi_problem_destroy(wspi_problem *problem);

/* Keeps these offsets of the movable boxes if they beat the best plan. Returns their height. */
uint64_t wspi_problem_offer(wspi_problem *problem, const uint64_t *offsets);

/* Copies the best plan to the items that the problem was made from. */
void wspi_problem_store(const wspi_problem *problem, wspi_plan_item *items, size_t count);

static inline uint64_t wspi_max64(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}
static inline uint64_t wspi_min64(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* Scores are logarithms, and this much is a factor of two. */
#define WSPI_DOUBLING 65536u

/* Straight lines between the powers of two, in integers so that every platform agrees. */
static inline uint32_t wspi_score_log(uint64_t x) {
    unsigned whole = wspi_log2(x);
    return whole * WSPI_DOUBLING + (uint32_t)(x << (63 - whole) >> 47) % WSPI_DOUBLING;
}

/* The lowest offset from `floor` up that suits the box. */
static inline uint64_t wspi_box_align(const wspi_box *box, uint64_t floor) {
    uint64_t mask = box->alignment - 1;
    if (WSPI_LIKELY(!(box->alignment & mask)))
        return (floor + mask) & ~mask;
    return (floor + mask) / box->alignment * box->alignment;
}

static inline uint64_t wspi_gcd(uint64_t a, uint64_t b) {
    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The greatest number that divides every offset a box may take. */
uint64_t wspi_problem_grain(const wspi_problem *problem);

#endif
