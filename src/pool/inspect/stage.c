/* The inspect stage: passes each call to the guard and the ledger, whichever the pool has. */
#include "pool/inspect/stage.h"
#include "platform/platform.h"
#include "pool/holds.h"
#include "pool/inspect/guard.h"

#include <stdlib.h>

static wspi_ledger *ledger_of(const wsp_pool *pool) {
    return pool->inspect ? pool->inspect->ledger : NULL;
}

static wspi_guard *guard_of(const wsp_pool *pool) {
    return pool->inspect ? pool->inspect->guard : NULL;
}

static wsp_status open_stage(wsp_pool *pool) {
    if (pool->inspect)
        return WSP_OK;
    pool->inspect = wspi_calloc(1, sizeof *pool->inspect);
    if (!pool->inspect)
        return WSP_E_OUT_OF_MEMORY;
    wspi_pool_refresh(pool);
    return WSP_OK;
}

static void drop_ledger(struct wspi_inspect *stage) {
    if (!stage->borrowed)
        wspi_ledger_destroy(stage->ledger);
    *stage = (struct wspi_inspect){.guard = stage->guard};
}

void wspi_inspect_destroy(wsp_pool *pool) {
    if (!pool->inspect)
        return;
    drop_ledger(pool->inspect);
    free(pool->inspect->guard);
    free(pool->inspect);
    pool->inspect = NULL;
}

wsp_status wspi_inspect_join(wsp_pool *pool, wspi_ledger *ledger) {
    wsp_status status = open_stage(pool);
    if (status == WSP_OK) {
        drop_ledger(pool->inspect);
        pool->inspect->ledger = ledger;
        pool->inspect->borrowed = true;
    }
    return status;
}

void wspi_inspect_leave(wsp_pool *pool) {
    if (guard_of(pool)) {
        drop_ledger(pool->inspect);
    } else if (pool->inspect) {
        wspi_inspect_destroy(pool);
        wspi_pool_refresh(pool);
    }
}

typedef struct {
    void **buffers;
    size_t count, capacity;
    bool failed;
} live_addresses;

static void gather_address(void *user, uintptr_t address, size_t bytes) {
    (void)bytes;
    live_addresses *live = user;
    live->failed = live->failed || !wspi_grow((void *)&live->buffers, &live->capacity,
                                              live->count + 1, sizeof *live->buffers);
    if (!live->failed)
        live->buffers[live->count++] = (void *)address;
}

static void gather_graph_addresses(const wsp_pool *pool, live_addresses *live) {
    const wspi_map *records = &pool->holds->records;
    for (size_t i = 0; i < records->capacity; i++) {
        uintptr_t address = (uintptr_t)records->cells[i].key;
        if (address && wspi_hold_find(pool, address)->home)
            gather_address(live, address, 0);
    }
}

wsp_status wspi_inspect_adopt(wsp_pool *pool, wspi_ledger *ledger) {
    live_addresses live = {0};
    wspi_core_each_live(pool, gather_address, &live);
    if (pool->holds)
        gather_graph_addresses(pool, &live);
    wsp_status status = live.failed ? WSP_E_OUT_OF_MEMORY : WSP_OK;
    /* The core also counts as live what the caller has freed and an outer stage keeps. */
    for (size_t i = 0, bytes; status == WSP_OK && i < live.count; i++)
        if (wspi_pool_size(pool, live.buffers[i], &bytes) == WSP_OK)
            status = wspi_ledger_adopt(ledger, live.buffers[i], bytes);
    free((void *)live.buffers);
    return status;
}

/* A ledger of the buffers that are live now, or NULL. */
static wspi_ledger *ledger_from_now(wsp_pool *pool) {
    wspi_ledger *ledger = wspi_ledger_create();
    if (ledger && wspi_inspect_adopt(pool, ledger) != WSP_OK) {
        wspi_ledger_destroy(ledger);
        return NULL;
    }
    return ledger;
}

static wsp_status open_ledger(wsp_pool *pool) {
    if (ledger_of(pool))
        return WSP_OK;
    wspi_ledger *ledger = ledger_from_now(pool);
    if (!ledger || open_stage(pool) != WSP_OK) {
        wspi_ledger_destroy(ledger);
        return WSP_E_OUT_OF_MEMORY;
    }
    pool->inspect->ledger = ledger;
    return WSP_OK;
}

static wsp_status start_tracking(wsp_pool *pool) {
    wsp_status status = open_ledger(pool);
    if (status == WSP_OK)
        pool->inspect->tracking = true;
    return status;
}

wsp_status wspi_inspect_start(wsp_pool *pool) {
    uint32_t flags = pool->options.flags;
    bool checked = (flags & WSP_POOL_CHECKED) || wspi_env_flag("WSPOOL_CHECK", false);
    wspi_guard *guard;
    wsp_status status = wspi_guard_create(pool, checked, &guard);
    if (guard && (status = open_stage(pool)) == WSP_OK)
        pool->inspect->guard = guard;
    else
        free(guard);
    if (status == WSP_OK && (checked || (flags & WSP_POOL_TRACK)))
        status = start_tracking(pool);
    return status;
}

static wsp_status free_past_ledger(wsp_pool *pool, void *ptr) {
    wspi_guard *guard = guard_of(pool);
    return guard ? wspi_guard_free(guard, ledger_of(pool), ptr) : wspi_inner_free(pool, ptr);
}

static wsp_status enter_in_ledger(wsp_pool *pool, void *ptr, const wspi_request *request) {
    wspi_ledger *ledger = ledger_of(pool);
    const void *old = pool->inspect->resizing;
    const char *inherited = old ? wspi_ledger_name(ledger, old) : "";
    wsp_event event = {.kind = WSP_EVENT_ALLOC,
                       .ptr = ptr,
                       .bytes = request->bytes,
                       .alignment = request->alignment,
                       .stream = wspi_pool_stream(pool),
                       .name = *inherited ? inherited : request->name};
    return wspi_ledger_alloc(ledger, event, !*inherited);
}

void *wspi_inspect_alloc(wsp_pool *pool, const wspi_request *request) {
    if (request->name && start_tracking(pool) != WSP_OK)
        return NULL;
    wspi_guard *guard = guard_of(pool);
    wspi_ledger *ledger = ledger_of(pool);
    if (guard && wspi_guard_fresh_damage(guard) != WSP_OK)
        return NULL;
    void *ptr = wspi_inner_alloc(pool, request);
    if (!ptr)
        return NULL;
    if (guard)
        wspi_guard_alloc(guard, ptr, request->bytes);
    if (ledger && enter_in_ledger(pool, ptr, request) != WSP_OK) {
        free_past_ledger(pool, ptr);
        return NULL;
    }
    return ptr;
}

void *wspi_inspect_successor(wsp_pool *pool, void *ptr, const wspi_request *request) {
    if (guard_of(pool) && wspi_guard_check_one(guard_of(pool), ledger_of(pool), ptr) != WSP_OK)
        return NULL;
    pool->inspect->resizing = ptr;
    void *successor = wspi_pool_alloc(pool, request, 0);
    pool->inspect->resizing = NULL;
    return successor;
}

wsp_status wspi_inspect_free(wsp_pool *pool, void *ptr) {
    wsp_status status = free_past_ledger(pool, ptr);
    if (status == WSP_OK && ledger_of(pool))
        wspi_ledger_free(ledger_of(pool), ptr, wspi_pool_stream(pool));
    return status;
}

wsp_status wspi_inspect_size(wsp_pool *pool, const void *ptr, size_t *bytes) {
    if (guard_of(pool) && wspi_guard_has_freed(guard_of(pool), ptr))
        return WSP_E_UNKNOWN_POINTER;
    return wspi_inner_size(pool, ptr, bytes);
}

bool wspi_inspect_flush(wsp_pool *pool) {
    return guard_of(pool) && wspi_guard_flush(guard_of(pool));
}

void wspi_inspect_step(wsp_pool *pool) {
    /* So that the plan sees each buffer die in the step that freed it. */
    wspi_inspect_flush(pool);
    if (ledger_of(pool) && !pool->inspect->borrowed)
        wspi_ledger_step(ledger_of(pool), wspi_pool_stream(pool));
}

void wspi_inspect_stats(wsp_pool *pool, wsp_stats *stats) {
    const struct wspi_inspect *stage = pool->inspect;
    stats->bookkeeping_bytes += sizeof *stage + (stage->guard ? sizeof *stage->guard : 0);
    if (stage->ledger && !stage->borrowed)
        stats->bookkeeping_bytes +=
            stage->ledger->record_bytes + stage->ledger->live.capacity * sizeof(wspi_map_cell);
}

void wspi_inspect_name_leaks(wsp_pool *pool) {
    if (ledger_of(pool))
        wspi_ledger_name_leaks(ledger_of(pool));
}

wsp_status wspi_inspect_untracked(void) {
    return WSPI_FAIL(WSP_E_INVALID, "the pool has kept no list of its peak: create it with "
                                    "WSP_POOL_TRACK, name a buffer, or set WSPOOL_CHECK=1");
}

static wsp_status visit_list(wspi_ledger *ledger, wspi_list list, wsp_buffer_fn visit, void *user) {
    wspi_listing listing;
    wsp_status status = wspi_ledger_list(ledger, list, &listing);
    if (status == WSP_OK)
        wspi_listing_deliver(&listing, visit, user);
    return status;
}

wsp_status wsp_list_live(wsp_pool *pool, wsp_buffer_fn visit, void *user) {
    if (!pool || !visit)
        return WSPI_NULL_ARGUMENT(pool ? "visit" : "pool");
    if (ledger_of(pool))
        return visit_list(ledger_of(pool), WSPI_LIST_LIVE, visit, user);
    wspi_ledger *now = ledger_from_now(pool);
    wsp_status status = now ? visit_list(now, WSPI_LIST_LIVE, visit, user) : WSP_E_OUT_OF_MEMORY;
    wspi_ledger_destroy(now);
    return status;
}

wsp_status wsp_list_peak(wsp_pool *pool, wsp_buffer_fn visit, void *user) {
    if (!pool || !visit)
        return WSPI_NULL_ARGUMENT(pool ? "visit" : "pool");
    return ledger_of(pool) ? visit_list(ledger_of(pool), WSPI_LIST_PEAK, visit, user)
                           : wspi_inspect_untracked();
}

wsp_status wsp_check(wsp_pool *pool) {
    if (!pool)
        return WSPI_NULL_ARGUMENT("pool");
    wsp_status status = guard_of(pool) ? wspi_guard_check(guard_of(pool), ledger_of(pool)) : WSP_OK;
    return status == WSP_OK ? wspi_core_check(pool) : status;
}

wsp_status wsp_observe(wsp_pool *pool, wsp_event_fn observer, void *user) {
    if (!pool)
        return WSPI_NULL_ARGUMENT("pool");
    if (observer) {
        wsp_status status = open_ledger(pool);
        return status == WSP_OK ? wspi_ledger_observe(ledger_of(pool), observer, user) : status;
    }
    if (ledger_of(pool) && pool->inspect->tracking)
        return wspi_ledger_observe(ledger_of(pool), NULL, NULL);
    wspi_inspect_leave(pool);
    return WSP_OK;
}
