/* An exact search for a plan within a capacity, in linear time. It runs in slices. */
#ifndef WSPI_PLAN_SEARCH_H
#define WSPI_PLAN_SEARCH_H

#include "plan/problem.h"

typedef struct wspi_search wspi_search;

typedef enum {
    WSPI_SEARCH_PAUSED,
    WSPI_SEARCH_FOUND,      /* and offered to the problem */
    WSPI_SEARCH_IMPOSSIBLE, /* no plan is that low */
    WSPI_SEARCH_NO_MEMORY
} wspi_search_outcome;

/* False if the problem, which has a plan already, is too large for the search to get anywhere. */
bool wspi_search_suits(const wspi_problem *problem);

wspi_search *wspi_search_create(wspi_problem *problem);
void wspi_search_destroy(wspi_search *search);

/* Searches until the problem's work reaches `until`. A call with the same capacity goes on from
 * the pause. The capacity is at least the problem's lower bound. */
wspi_search_outcome wspi_search_run(wspi_search *search, uint64_t capacity, uint64_t until);

#endif
