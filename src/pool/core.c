/* The plan and the heap as one allocator, and the clock that drives decay and learning.
 *
 * Decay works in epochs of 100 iterations. Memory that a whole epoch had no use for goes
 * back. If the spike then returns, epochs become twice as long. */
#include "pool/blocks.h"
#include "pool/learn.h"
#include "pool/regions.h"

/* Taken for one iteration while there are no step marks and no period. */
#define ALLOCATIONS_PER_ITERATION 256

void wspi_pool_refresh(wsp_pool *pool) {
    bool alone = !pool->inspect && !pool->holds_active;
    pool->heap_only = alone && !wspi_learner_records(pool);
    pool->recording = alone && !pool->heap_only && !wspi_learner_has_tape(pool);
    if (!pool->heap_only)
        wspi_heap_clear_shelves(&pool->heap);
    wspi_follow_refresh(pool);
}

static void begin_epoch(wsp_pool *pool) {
    pool->older_peak_bytes = wspi_max(pool->older_peak_bytes, pool->epoch_peak_bytes);
    pool->last_epoch_peak_bytes =
        wspi_pool_decays(pool) ? pool->epoch_peak_bytes : wspi_recent_peak(pool);
    pool->epoch_peak_bytes = pool->live_bytes;
    pool->expected_peak_bytes = 0;
    pool->epoch_steps = pool->steps;
    pool->epoch_allocations = pool->allocations;
}

static wsp_status shrink(wsp_pool *pool, size_t keep_bytes, unsigned which, wspi_wait wait) {
    wsp_status status = wspi_release_idle(pool, keep_bytes, which, wait);
    if (!status && pool->held_bytes > keep_bytes && !pool->keeps_memory && wspi_plan_yield(pool))
        status = wspi_release_idle(pool, keep_bytes, which, wait);
    return status;
}

static void end_epoch(wsp_pool *pool) {
    size_t peak = pool->epoch_peak_bytes;
    if (pool->decayed_from_bytes && peak > pool->decayed_from_bytes / 2) {
        pool->epoch_length *= 2;
        pool->decayed_from_bytes = 0;
    }
    /* Rounding counts as use: a pool of tiny buffers has nothing to give back. */
    size_t used = peak + (size_t)(pool->allocations - pool->frees) * pool->granule_bytes;
    size_t held = pool->held_bytes - pool->reserved_bytes;
    size_t margin = WSPI_MIB + 2 * pool->device->ops.page_bytes;
    pool->slack_bytes = wspi_min(pool->slack_bytes, peak);
    if (wspi_pool_decays(pool) &&
        held > used + wspi_max(used / 2, pool->slack_bytes + used / 8) + margin) {
        size_t keep = pool->reserved_bytes + used + used / 4 + margin;
        /* A failure here only leaves memory for the next epoch to find. */
        shrink(pool, keep, WSPI_ALL_KINDS, WSPI_WAIT_STREAM);
        if (pool->held_bytes - pool->reserved_bytes < held && held / 2 > peak)
            pool->decayed_from_bytes = held;
    }
    begin_epoch(pool);
}

static WSPI_NOINLINE void core_tick(wsp_pool *pool) {
    uint64_t next = wspi_learner_tick(pool);
    uint64_t period = wspi_learner_period(pool);
    uint64_t length = pool->epoch_length * (period ? period : ALLOCATIONS_PER_ITERATION);
    /* With step marks, wspi_core_step ends the epochs, unless the marks have all but stopped. */
    if (pool->steps)
        length = wspi_max(length, WSPI_MIB);
    if (pool->allocations - pool->epoch_allocations >= length)
        end_epoch(pool);
    pool->next_tick = pool->epoch_allocations + length;
    if (next < pool->next_tick)
        pool->next_tick = next;
    wspi_pool_refresh(pool);
}

void wspi_core_step(wsp_pool *pool) {
    pool->steps++;
    wspi_learner_step(pool);
    if (pool->steps - pool->epoch_steps >= pool->epoch_length)
        end_epoch(pool);
    if (pool->allocations >= pool->next_tick)
        core_tick(pool);
}

void *wspi_core_alloc(wsp_pool *pool, size_t bytes, size_t alignment) {
    if (WSPI_UNLIKELY(bytes > WSPI_MAX_BYTES || alignment > WSPI_MAX_BYTES)) {
        wsp_set_error(WSP_E_OUT_OF_MEMORY,
                      "cannot allocate %zu bytes%s on %s: no device is that large", bytes,
                      bytes > WSPI_MAX_BYTES ? "" : " at that alignment", pool->device->name);
        return NULL;
    }
    if (WSPI_UNLIKELY(pool->allocations >= pool->next_tick))
        core_tick(pool);
    if (wspi_learner_has_tape(pool))
        return wspi_follow_alloc(pool, bytes, alignment);
    wspi_block *block = alignment <= pool->granule_bytes ? wspi_block_try_alloc(pool, bytes) : NULL;
    if (!block && !(block = wspi_block_alloc(pool, bytes, alignment, WSPI_PASSING)))
        return NULL;
    wspi_record_alloc(pool, bytes, alignment);
    return (void *)block->address;
}

bool wspi_core_free(wsp_pool *pool, const void *ptr) {
    if (wspi_learner_has_tape(pool))
        return wspi_follow_free(pool, (uintptr_t)ptr);
    uint32_t *link = wspi_heap_link(&pool->heap, (uintptr_t)ptr);
    if (!*link)
        return false;
    wspi_block block = pool->heap.blocks[*link];
    wspi_block_free(pool, link);
    wspi_record_free(pool, wspi_block_bytes(&block), block.born);
    return true;
}

bool wspi_core_size(wsp_pool *pool, const void *ptr, size_t *bytes) {
    uint32_t index = *wspi_heap_link(&pool->heap, (uintptr_t)ptr);
    if (!index)
        return wspi_follow_size(pool, (uintptr_t)ptr, bytes);
    *bytes = wspi_block_bytes(&pool->heap.blocks[index]);
    return true;
}

bool wspi_core_resize(wsp_pool *pool, const void *ptr, size_t bytes) {
    wspi_heap *heap = &pool->heap;
    uint32_t index = *wspi_heap_link(heap, (uintptr_t)ptr);
    if (!index || bytes > WSPI_MAX_BYTES || !wspi_heap_prepare(heap, 1))
        return false;
    wspi_block *block = &heap->blocks[index];
    size_t old_bytes = wspi_block_bytes(block), size = wspi_block_size(pool, bytes);
    if (!wspi_heap_resize(heap, index, size))
        return false;
    /* The history must know of the larger size, or its slot would be too small. */
    wspi_record_resize(pool, block->born, bytes);
    block->slack = (uint32_t)(size - bytes);
    pool->live_bytes += bytes - old_bytes;
    pool->epoch_peak_bytes = wspi_max(pool->epoch_peak_bytes, pool->live_bytes);
    return true;
}

void wspi_core_each_live(wsp_pool *pool, wspi_live_fn visit, void *user) {
    for (size_t i = 1; i < pool->heap.capacity; i++) {
        const wspi_block *block = &pool->heap.blocks[i];
        if (block->state == WSPI_LIVE)
            visit(user, block->address, wspi_block_bytes(block));
    }
    wspi_follow_each_live(pool, visit, user);
}

wsp_status wspi_core_trim(wsp_pool *pool, size_t keep_bytes, wspi_wait wait) {
    size_t held = pool->held_bytes;
    wsp_status status = shrink(pool, keep_bytes, WSPI_EVERYTHING, wait);
    /* The caller has said that the past is no guide. */
    if (pool->held_bytes < held) {
        begin_epoch(pool);
        pool->last_epoch_peak_bytes = pool->slack_bytes = 0;
    }
    return status;
}

typedef struct {
    uint64_t bytes, buffers;
} live_total;

static void add_to_total(void *user, uintptr_t address, size_t bytes) {
    live_total *total = user;
    (void)address;
    total->bytes += bytes;
    total->buffers++;
}

wsp_status wspi_core_check(wsp_pool *pool) {
    live_total live = {0};
    wspi_core_each_live(pool, add_to_total, &live);
    const char *fault = wspi_heap_check(&pool->heap);
    if (!fault)
        fault = wspi_follow_check(pool);
    if (!fault &&
        (live.bytes != pool->live_bytes || live.buffers != pool->allocations - pool->frees))
        fault = "the live buffers do not add up to the statistics";
    return fault ? WSPI_FAIL(WSP_E_CORRUPT, "the pool's records are damaged: %s", fault) : WSP_OK;
}
