/* What follows quick mode: the search for lower plans. */
#ifndef WSPI_PLAN_IMPROVE_H
#define WSPI_PLAN_IMPROVE_H

#include "plan/problem.h"

typedef struct {
    uint64_t capacity; /* 0 to go as low as possible */
    uint64_t work_limit;

    /* Asked between slices of work. NULL always goes on. */
    bool (*go_on)(void *user, const wspi_problem *problem);
    void *user;
} wspi_plan_goal;

/* Runs quick mode, then searches until the goal is met, proved out of reach or given up. No plan
 * is lower than *proven. */
wsp_status wspi_plan_improve(wspi_problem *problem, const wspi_plan_goal *goal, uint64_t *proven);

#endif
