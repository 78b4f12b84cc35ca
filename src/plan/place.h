/* Two ways to turn priorities into a plan. Each gives every movable box an offset, preferring
 * boxes with a higher score, and adds what it cost to the problem's work. */
#ifndef WSPI_PLAN_PLACE_H
#define WSPI_PLAN_PLACE_H

#include "plan/problem.h"

/* Fills the space from the bottom up, in near-linear time. The problem must have only_walls. */
typedef struct wspi_skyline wspi_skyline;
wspi_skyline *wspi_skyline_create(wspi_problem *problem);
void wspi_skyline_destroy(wspi_skyline *skyline);
void wspi_skyline_place(wspi_skyline *skyline, const uint32_t *scores, uint64_t *offsets);

/* Gives each box in turn the lowest gap that holds it, in quadratic time at worst. */
typedef struct wspi_first_fit wspi_first_fit;
wspi_first_fit *wspi_first_fit_create(wspi_problem *problem);
void wspi_first_fit_destroy(wspi_first_fit *fit);
void wspi_first_fit_place(wspi_first_fit *fit, const uint32_t *scores, uint64_t *offsets);

#endif
