/* The recent calls and step marks, in bounded memory. */
#include "pool/steps/learner.h"

#include <string.h>

static void drop_marks(wspi_history *history, size_t count) {
    history->mark_count -= count;
    memmove(history->marks, history->marks + count, history->mark_count * sizeof *history->marks);
}

void wspi_history_mark(wspi_history *history, uint64_t time) {
    if (history->mark_count == WSPI_MAX_MARKS)
        drop_marks(history, WSPI_MAX_MARKS / 2);
    history->marks[history->mark_count++] = (wspi_mark){.time = time};
}

static void drop_old_marks(wspi_history *history) {
    size_t old = 0;
    while (old < history->mark_count && history->marks[old].time < history->start)
        old++;
    drop_marks(history, old);
}

void wspi_history_skip(wspi_history *history, uint64_t time) {
    history->count = 0;
    history->start = time;
    drop_old_marks(history);
}

void wspi_history_make_room(wspi_history *history) {
    size_t dropped = history->count / 4;
    history->count -= dropped;
    history->start += dropped;
    if (dropped)
        memmove(history->calls, history->calls + dropped, history->count * sizeof *history->calls);
    else /* There is no memory to record in, so the next call is forgotten at once. */
        history->start++;
    drop_old_marks(history);
}

void wspi_history_reserve(wspi_learner *learner, size_t calls) {
    wspi_history *history = &learner->history;
    size_t most = WSPI_MAX_HISTORY;
    if (learner->tape.length)
        most = wspi_min(most, wspi_max(most / 8, 16 * (size_t)learner->tape.period_calls));
    /* If this fails, the history is only shorter. */
    if (history->capacity < most)
        wspi_grow(&history->calls, &history->capacity,
                  (size_t)2 << wspi_log2(wspi_min(wspi_max(calls, 256), most) - 1),
                  sizeof *history->calls);
}

/* A first step with many live buffers is one that leaves state behind, such as an optimiser's.
 * Nothing can move that later, so until then each buffer gets a region of its own size. */
static void guard_first_step(wsp_pool *pool) {
    if (!pool->steps && !pool->learner->settled && !pool->device->ops.page_bytes)
        pool->splits_blocks =
            !pool->patience || pool->frees < 8 || pool->allocations - pool->frees < 12;
}

void wspi_record_alloc(wsp_pool *pool, size_t bytes, size_t alignment) {
    wspi_learner *learner = pool->learner;
    if (!learner || learner->asleep)
        return;
    guard_first_step(pool);
    /* A free never allocates, so room for the frees that are owed is made here. */
    size_t owed = learner->history.count + (size_t)(pool->allocations - pool->frees) + 1;
    if (WSPI_UNLIKELY(owed > learner->history.capacity))
        wspi_history_reserve(learner, owed);
    if (pool->allocations <= WSPI_GRAM)
        learner->first_sizes[pool->allocations - 1] = bytes;
    wspi_record(learner, (wspi_call){bytes, 0, (uint8_t)wspi_log2(alignment | 1)});
}

void wspi_record_free(wsp_pool *pool, size_t bytes, uint32_t born) {
    if (pool->learner && !pool->learner->asleep)
        wspi_record(pool->learner, (wspi_call){bytes, (uint32_t)wspi_now(pool) - 1 - born, 0});
}

void wspi_record_resize(wsp_pool *pool, uint32_t born, size_t bytes) {
    if (!pool->learner)
        return;
    wspi_history *history = &pool->learner->history;
    uint32_t index = born - (uint32_t)history->start;
    if (index < history->count && !history->calls[index].age)
        history->calls[index].bytes = wspi_max(history->calls[index].bytes, bytes);
}
