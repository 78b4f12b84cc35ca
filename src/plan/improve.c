/* Three methods take turns, by work done and never by the clock, so that a run can be repeated:
 *
 * - The exact search, aimed straight at the least height not yet ruled out. With no room to
 *   spare it prunes so well that this is often easier than any height in between.
 * - The exact search, aimed a step below the best plan.
 * - Repair of greedy orders, which is all that very large problems get. */
#include "plan/improve.h"

#include "plan/repair.h"
#include "plan/search.h"

#include <stdlib.h>

#define IMPROVE_SLICE 2000000u
#define IMPROVE_FIRST_PATIENCE 30000000u
#define IMPROVE_HEAD_START 1000000000u /* of the search for the least height */

typedef enum {
    METHOD_LEAST,
    METHOD_STEP,
    METHOD_REPAIR,
    METHOD_COUNT
} improve_method;

typedef struct {
    wspi_problem *problem;
    const wspi_plan_goal *goal;
    wspi_search *least, *step;
    wspi_repair *repair;
    uint64_t charged[METHOD_COUNT]; /* weighted work; the method with the least goes next */
    uint64_t proven;
    uint64_t unit; /* every height worth having is a multiple */

    uint64_t step_target; /* 0 between attempts */
    uint64_t step_work, patience;
    unsigned step_shift; /* the step is the distance to `proven`, halved this many times */
} improver;

/* With each box resting on another, a height is a sum of sizes and paddings. */
static uint64_t improve_unit(const wspi_problem *problem) {
    uint64_t unit = 0;
    for (uint32_t i = 0; i < problem->count; i++) {
        unit = wspi_gcd(problem->boxes[i].size, unit);
        if (i >= problem->movable)
            unit = wspi_gcd(problem->offsets[i], unit);
    }
    for (uint64_t before = 0; before != unit;) {
        before = unit;
        for (uint32_t i = 0; i < problem->movable; i++)
            if (problem->boxes[i].alignment > 1 && unit % problem->boxes[i].alignment)
                unit = wspi_gcd(problem->boxes[i].alignment, unit);
    }
    return wspi_max64(unit, 1);
}

/* If all offsets are multiples of a grain, every box but the highest is padded to that grain. */
static wsp_status improve_padded_bound(const wspi_problem *problem, uint64_t *bound) {
    uint64_t grain = wspi_problem_grain(problem), most_padding = 0, padding_live = 0;
    *bound = problem->lower_bound;
    if (grain == 1 || problem->wraps || problem->movable < problem->count)
        return WSP_OK;
    uint64_t *changes = wspi_calloc((size_t)problem->sections + 1, sizeof *changes);
    if (!changes)
        return WSP_E_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < problem->count; i++) {
        const wspi_box *box = &problem->boxes[i];
        uint64_t padding = (grain - box->size % grain) % grain;
        changes[box->first] += padding;
        changes[box->end] -= padding;
        most_padding = wspi_max64(most_padding, padding);
    }
    for (uint32_t s = 0; s < problem->sections; s++) {
        padding_live += changes[s];
        if (padding_live > most_padding)
            *bound = wspi_max64(*bound, problem->load[s] + padding_live - most_padding);
    }
    free(changes);
    return WSP_OK;
}

static bool improve_is_settled(const improver *self) {
    uint64_t capacity = self->goal->capacity;
    if (capacity)
        return self->problem->height <= capacity || self->proven > capacity;
    return self->problem->height <= self->proven;
}

static wspi_search_outcome improve_search(improver *self, wspi_search *search, uint64_t target) {
    target -= target % self->unit;
    wspi_search_outcome outcome =
        wspi_search_run(search, target, self->problem->work + IMPROVE_SLICE);
    if (outcome == WSPI_SEARCH_IMPOSSIBLE)
        self->proven = wspi_max64(self->proven, target + self->unit);
    return outcome;
}

/* A step that takes too long gives way to a shorter one, and the shortest to a new cycle with
 * twice the patience. */
static wspi_search_outcome improve_step(improver *self) {
    wspi_problem *problem = self->problem;
    uint64_t step = (problem->height - self->proven) >> self->step_shift, before = problem->work;
    if (self->step_target < self->proven || self->step_target >= problem->height) {
        self->step_target = problem->height - wspi_max64(step, self->unit);
        self->step_work = 0;
    }
    wspi_search_outcome outcome = improve_search(self, self->step, self->step_target);
    self->step_work += problem->work - before;
    if (outcome == WSPI_SEARCH_PAUSED && self->step_work > self->patience) {
        self->step_target = 0;
        if (step <= self->unit || ++self->step_shift > 6) {
            self->step_shift = 1;
            self->patience *= 2;
        }
    }
    return outcome;
}

static wsp_status improve_one_slice(improver *self) {
    wspi_problem *problem = self->problem;
    improve_method method = METHOD_REPAIR;
    if (self->step && self->charged[METHOD_STEP] <= self->charged[method])
        method = METHOD_STEP;
    if (self->least && self->charged[METHOD_LEAST] <= self->charged[method])
        method = METHOD_LEAST;

    uint64_t before = problem->work, weight = 4;
    wspi_search_outcome outcome = WSPI_SEARCH_PAUSED;
    if (method == METHOD_LEAST) {
        uint64_t capacity = self->goal->capacity;
        outcome = improve_search(self, self->least, capacity ? capacity : self->proven);
        weight = capacity || before < IMPROVE_HEAD_START ? 1 : 6;
    } else if (method == METHOD_STEP) {
        outcome = improve_step(self);
        weight = 2;
    } else {
        do
            wspi_repair_round(self->repair);
        while (problem->work - before < IMPROVE_SLICE / 8 && !improve_is_settled(self));
    }
    self->charged[method] += weight * (problem->work - before + 1);
    return outcome == WSPI_SEARCH_NO_MEMORY ? WSP_E_OUT_OF_MEMORY : WSP_OK;
}

static bool improve_goes_on(const improver *self) {
    const wspi_plan_goal *goal = self->goal;
    return !improve_is_settled(self) && self->problem->work < goal->work_limit &&
           (!goal->go_on || goal->go_on(goal->user, self->problem));
}

static wsp_status improve_by_turns(improver *self) {
    wspi_problem *problem = self->problem;
    bool made = (self->repair = wspi_repair_create(problem, false)) != NULL;
    if (wspi_search_suits(problem)) {
        made &= (self->least = wspi_search_create(problem)) != NULL;
        if (!self->goal->capacity)
            made &= (self->step = wspi_search_create(problem)) != NULL;
    }
    wsp_status status = made ? WSP_OK : WSP_E_OUT_OF_MEMORY;
    for (bool more = made; more; more = status == WSP_OK && improve_goes_on(self))
        status = improve_one_slice(self);
    wspi_repair_destroy(self->repair);
    wspi_search_destroy(self->least);
    wspi_search_destroy(self->step);
    return status;
}

wsp_status wspi_plan_improve(wspi_problem *problem, const wspi_plan_goal *goal, uint64_t *proven) {
    improver self = {.problem = problem,
                     .goal = goal,
                     .unit = improve_unit(problem),
                     .patience = IMPROVE_FIRST_PATIENCE,
                     .step_shift = 1};
    wsp_status status = improve_padded_bound(problem, &self.proven);
    self.proven += (self.unit - self.proven % self.unit) % self.unit;
    uint64_t enough = self.proven + self.proven / WSPI_QUICK_SLACK;
    if (status == WSP_OK)
        status =
            wspi_repair_quickly(problem, goal->capacity >= self.proven ? goal->capacity : enough);
    if (status == WSP_OK && improve_goes_on(&self))
        status = improve_by_turns(&self);
    *proven = self.proven;
    return status;
}
