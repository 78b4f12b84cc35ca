/* The stage that keeps freed buffers from reuse while another stream or a graph needs them. */
#include "pool/holds.h"

#include <stdlib.h>

bool wspi_holds_start(wsp_pool *pool) {
    if (!pool->holds)
        pool->holds = wspi_calloc(1, sizeof *pool->holds);
    return pool->holds != NULL;
}

/* A graph's buffers do not count: the core does not know them, and so passes them on. */
void wspi_holds_refresh(wsp_pool *pool) {
    const struct wspi_holds *holds = pool->holds;
    bool active =
        holds && (holds->own_count || holds->waiting_count || holds->capturing || holds->reap);
    if (active != pool->holds_active) {
        pool->holds_active = active;
        wspi_pool_refresh(pool);
    }
}

/* ---- Records ---- */

wspi_hold *wspi_hold_find(const wsp_pool *pool, uintptr_t address) {
    const uint64_t *value = pool->holds ? wspi_map_find(&pool->holds->records, address) : NULL;
    return value ? (wspi_hold *)(uintptr_t)*value : NULL;
}

wspi_hold *wspi_hold_create(wsp_pool *pool, uintptr_t address, size_t bytes, wspi_part *home) {
    wspi_hold *hold = wspi_holds_start(pool) ? wspi_calloc(1, sizeof *hold) : NULL;
    if (!hold || !wspi_map_put(&pool->holds->records, address, (uintptr_t)hold)) {
        free(hold);
        return NULL;
    }
    *hold = (wspi_hold){.address = address, .bytes = bytes, .home = home};
    pool->holds->own_count += !home;
    return hold;
}

wsp_status wspi_hold_take(wsp_pool *pool, const void *ptr, wspi_hold **out) {
    size_t bytes = 0;
    if (!ptr || wspi_pool_size(pool, ptr, &bytes))
        return WSP_E_UNKNOWN_POINTER;
    *out = wspi_hold_find(pool, (uintptr_t)ptr);
    if (!*out)
        *out = wspi_hold_create(pool, (uintptr_t)ptr, bytes, NULL);
    if (!*out)
        return WSP_E_OUT_OF_MEMORY;
    (*out)->reasons++;
    return WSP_OK;
}

static void return_buffer(wsp_pool *pool, const wspi_hold *hold) {
    struct wspi_holds *holds = pool->holds;
    wsp_pool *home = hold->home ? hold->home->memory : pool;
    wspi_core_free(home, (void *)hold->address);
    holds->freed_bytes -= hold->bytes;
    holds->freed_count--;
    if (hold->home) {
        holds->graph_live_bytes -= hold->bytes;
        holds->reap |= !hold->home->graph && home->allocations == home->frees;
    }
}

void wspi_hold_drop(wsp_pool *pool, wspi_hold *hold) {
    if (--hold->reasons || (hold->home && !hold->freed))
        return;
    if (hold->freed)
        return_buffer(pool, hold);
    pool->holds->own_count -= !hold->home;
    wspi_map_take(&pool->holds->records, hold->address, NULL);
    free(hold);
}

/* ---- The stage ---- */

/* Outside a capture the pool's own peak may have come at any time, so it is taken as now. */
static size_t peak_with_graphs(wsp_pool *pool) {
    struct wspi_holds *holds = pool->holds;
    size_t own = holds->capturing ? pool->live_bytes
                                  : wspi_max(pool->older_peak_bytes, pool->epoch_peak_bytes);
    if (holds->graph_live_bytes)
        holds->peak_live_bytes = wspi_max(holds->peak_live_bytes, own + holds->graph_live_bytes);
    return holds->peak_live_bytes;
}

static bool may_call_driver(wsp_pool *pool) {
    return !pool->keeps_memory && !wspi_device_is_capturing(pool->device, wspi_pool_stream(pool));
}

void *wspi_holds_alloc(wsp_pool *pool, const wspi_request *request) {
    struct wspi_holds *holds = pool->holds;
    if (holds->capturing) {
        void *ptr = wspi_part_alloc(pool, request);
        peak_with_graphs(pool);
        return ptr;
    }
    /* After a failure the buffers stay held, and the next request looks again. */
    if ((holds->waiting_count || holds->reap) && may_call_driver(pool)) {
        wspi_uses_poll(pool, false);
        if (holds->reap)
            wspi_parts_reap(pool, WSPI_WAIT_STREAM);
        wspi_holds_refresh(pool);
    }
    return wspi_core_alloc(pool, request->bytes, request->alignment);
}

wsp_status wspi_holds_free(wsp_pool *pool, void *ptr) {
    wspi_hold *hold = wspi_hold_find(pool, (uintptr_t)ptr);
    if (!hold)
        return pool->holds_active && wspi_core_free(pool, ptr) ? WSP_OK : WSP_E_UNKNOWN_POINTER;
    if (hold->freed)
        return WSP_E_UNKNOWN_POINTER;
    if (hold->home)
        peak_with_graphs(pool);
    hold->freed = true;
    pool->holds->freed_bytes += hold->bytes;
    pool->holds->freed_count++;
    hold->reasons++;
    wspi_uses_queue(pool, hold);
    wspi_hold_drop(pool, hold);
    wspi_holds_refresh(pool);
    return WSP_OK;
}

wsp_status wspi_holds_size(wsp_pool *pool, const void *ptr, size_t *bytes) {
    const wspi_hold *hold = wspi_hold_find(pool, (uintptr_t)ptr);
    if (!hold)
        return wspi_core_size(pool, ptr, bytes) ? WSP_OK : WSP_E_UNKNOWN_POINTER;
    if (hold->freed)
        return WSP_E_UNKNOWN_POINTER;
    *bytes = hold->bytes;
    return WSP_OK;
}

wsp_status wspi_holds_drain(wsp_pool *pool) {
    if (!pool->holds)
        return WSP_OK;
    wsp_status status = wspi_uses_poll(pool, true);
    if (!status)
        status = wspi_parts_reap(pool, WSPI_WAIT_STREAM);
    wspi_holds_refresh(pool);
    return status;
}

void wspi_holds_settle(wsp_pool *pool) {
    if (!pool->holds)
        return;
    wspi_uses_settle(pool);
    wspi_parts_reap(pool, WSPI_WAIT_NONE);
    wspi_holds_refresh(pool);
}

bool wspi_holds_flush(wsp_pool *pool) {
    if (!wspi_holds_any(pool) || !may_call_driver(pool))
        return false;
    size_t freed = pool->holds->freed_count, held = atomic_load(&pool->account->held_bytes);
    wspi_holds_drain(pool);
    return pool->holds->freed_count < freed || atomic_load(&pool->account->held_bytes) < held;
}

void wspi_holds_stats(wsp_pool *pool, wsp_stats *stats) {
    const struct wspi_holds *holds = pool->holds;
    wspi_parts_stats(pool, stats);
    stats->live_bytes -= holds->freed_bytes;
    stats->live_buffers -= holds->freed_count;
    stats->peak_live_bytes = wspi_max(stats->peak_live_bytes, peak_with_graphs(pool));
    stats->bookkeeping_bytes += sizeof *holds + holds->records.capacity * sizeof(wspi_map_cell) +
                                holds->records.count * sizeof(wspi_hold) +
                                holds->use_count * 5 * sizeof(void *);
}

wsp_status wspi_holds_may_destroy(wsp_pool *pool) {
    for (const wspi_part *part = pool->holds->parts; part; part = part->next)
        if (part->graph)
            return WSPI_FAIL(WSP_E_IN_USE, "cannot destroy the pool on %s: a graph is not released",
                             pool->device->name);
    return wspi_holds_drain(pool);
}

/* Every buffer has been freed, and every graph released. */
void wspi_holds_destroy(wsp_pool *pool) {
    wspi_holds_settle(pool);
    wspi_map_destroy(&pool->holds->records);
    free(pool->holds);
    pool->holds = NULL;
}
