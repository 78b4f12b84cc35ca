/* What the core asks of step plans. Each call is harmless when learning is off. */
#ifndef WSPI_LEARN_H
#define WSPI_LEARN_H

#include "pool/pool.h"

wsp_status wspi_learner_create(wsp_pool *pool);
void wspi_learner_destroy(wsp_pool *pool);

/* Whether calls must go to wspi_follow_alloc and wspi_follow_free, or else be recorded. */
bool wspi_learner_has_tape(const wsp_pool *pool);
bool wspi_learner_records(const wsp_pool *pool);

/* Looks for a pattern, or tidies up, if it is time to. Returns the count of allocations at
 * which to call again. */
uint64_t wspi_learner_tick(wsp_pool *pool);

void wspi_learner_step(wsp_pool *pool);

/* The allocations of one iteration, or 0 if unknown. */
size_t wspi_learner_period(const wsp_pool *pool);

void wspi_learner_stats(const wsp_pool *pool, wsp_stats *stats);

/* Opens or closes the short path, as the pool's state allows. */
void wspi_follow_refresh(wsp_pool *pool);

static inline bool wspi_at_tape_end(const wsp_pool *pool) {
    return pool->cursor->slot == WSPI_TAPE_END;
}

/* At the tape's end, goes back to its start without leaving the short path. */
bool wspi_follow_wrap(wsp_pool *pool);

void *wspi_follow_alloc(wsp_pool *pool, size_t bytes, size_t alignment);
bool wspi_follow_free(wsp_pool *pool, uintptr_t address);

/* For buffers that lie in the plan's memory. */
bool wspi_follow_size(wsp_pool *pool, uintptr_t address, size_t *bytes);
void wspi_follow_each_live(wsp_pool *pool, wspi_live_fn visit, void *user);
const char *wspi_follow_check(wsp_pool *pool);

/* Hands the plan's memory to the heap, live buffers and all. False if it has none. */
bool wspi_plan_yield(wsp_pool *pool);

/* The same, but only if the heap would otherwise grow too far for `size` more bytes. */
bool wspi_plan_make_way(wsp_pool *pool, size_t size);

/* Adds the call that was just counted to the history. */
void wspi_record_alloc(wsp_pool *pool, size_t bytes, size_t alignment);
void wspi_record_free(wsp_pool *pool, size_t bytes, uint32_t born);

/* A block grew or shrank where it stands. */
void wspi_record_resize(wsp_pool *pool, uint32_t born, size_t bytes);

#endif
