/* Problems to plan, and answers by brute force to compare with. */
#ifndef PROBLEMS_H
#define PROBLEMS_H

#include "check.h"
#include "plan/plan.h"

#include <wspool/planner.h>

uint64_t random_below(uint64_t *seed, uint64_t limit);

/* Compares every pair at every time. */
bool plan_is_valid(const wspi_plan_item *items, size_t count, int64_t period);
bool buffers_are_valid(const wsp_plan_buffer *buffers, size_t count);

/* Cuts a rectangle of this height into `count` buffers, so that they pack with no waste. */
void make_perfect_packing(wsp_plan_buffer *buffers, size_t count, uint64_t height, uint64_t seed);

#endif
