/* One pool's part of a captured graph.
 *
 * A graph writes to the same addresses at every launch, so what it allocates comes from a child
 * pool that nothing else uses and that gives nothing back. Inside the capture, that memory is
 * reused in stream order like any other. Buffers from outside it are pinned where they are. */
#include "pool/holds.h"

#include <stdlib.h>

static wspi_part *find_part(const wsp_pool *pool, const wsp_graph *graph) {
    wspi_part *part = pool->holds ? pool->holds->parts : NULL;
    while (part && part->graph != graph)
        part = part->next;
    return part;
}

bool wspi_part_exists(const wsp_pool *pool, const wsp_graph *graph) {
    return find_part(pool, graph) != NULL;
}

static wspi_part *obtain_part(wsp_pool *pool, wsp_graph *graph) {
    wspi_part *part = find_part(pool, graph);
    if (part || !wspi_holds_start(pool))
        return part;
    part = wspi_calloc(1, sizeof *part);
    if (part) {
        part->graph = graph;
        part->next = pool->holds->parts;
        pool->holds->parts = part;
    }
    return part;
}

static void add_counts(wsp_stats *total, const wsp_pool *memory) {
    total->allocations += memory->allocations;
    total->hits += memory->allocations - memory->misses;
    total->misses += memory->misses;
    total->device_allocs += memory->device_allocs;
    total->device_frees += memory->device_frees;
}

static void remove_empty_parts(wsp_pool *pool) {
    for (wspi_part **link = &pool->holds->parts; *link;) {
        wspi_part *part = *link;
        if (part->memory || part->pins.count || part->older_count || part->anchor) {
            link = &part->next;
            continue;
        }
        *link = part->next;
        wspi_map_destroy(&part->pins);
        free(part->older);
        free(part);
    }
}

/* ---- Beginning and ending ---- */

typedef struct {
    wsp_pool *pool;
    wspi_part *part;
    bool failed;
} older_walk;

static void pin_older(void *user, uintptr_t address, size_t bytes) {
    older_walk *walk = user;
    wspi_part *part = walk->part;
    wspi_hold *hold = wspi_hold_find(walk->pool, address);
    if (walk->failed || (hold && hold->freed))
        return;
    walk->failed =
        !wspi_grow(&part->older, &part->older_capacity, part->older_count + 1, sizeof *part->older);
    if (!walk->failed && !hold)
        hold = wspi_hold_create(walk->pool, address, bytes, NULL);
    walk->failed |= !hold;
    if (!walk->failed) {
        hold->reasons++;
        part->older[part->older_count++] = hold;
    }
}

wsp_status wspi_part_begin(wsp_pool *pool, wsp_graph *graph) {
    older_walk walk = {pool, obtain_part(pool, graph), false};
    if (!walk.part)
        return WSP_E_OUT_OF_MEMORY;
    if (pool->inspect)
        wspi_inspect_flush(pool);
    wspi_core_each_live(pool, pin_older, &walk);
    const wspi_map *records = &pool->holds->records;
    for (size_t i = 0; i < records->capacity; i++) {
        const wspi_hold *hold = (const wspi_hold *)(uintptr_t)records->cells[i].value;
        if (records->cells[i].key && hold->home)
            pin_older(&walk, hold->address, hold->bytes);
    }
    wspi_holds_refresh(pool);
    return walk.failed ? WSP_E_OUT_OF_MEMORY : WSP_OK;
}

wsp_status wspi_part_serve(wsp_pool *pool, wsp_graph *graph) {
    wspi_part *part = obtain_part(pool, graph);
    if (!part)
        return WSP_E_OUT_OF_MEMORY;
    part->anchor = true;
    pool->holds->capturing = part;
    pool->capture = graph;
    wspi_holds_refresh(pool);
    return WSP_OK;
}

void wspi_part_end(wsp_pool *pool, const wsp_graph *graph) {
    wspi_part *part = find_part(pool, graph);
    if (!part)
        return;
    if (pool->inspect)
        wspi_inspect_flush(pool);
    size_t kept = 0;
    for (size_t i = 0; i < part->older_count; i++) {
        if (part->older[i]->freed)
            part->older[kept++] = part->older[i];
        else
            wspi_hold_drop(pool, part->older[i]);
    }
    part->older_count = kept;
    wspi_hold **smaller = part->older ? wspi_realloc(part->older, kept, sizeof *smaller) : NULL;
    if (smaller) {
        part->older = smaller;
        part->older_capacity = kept;
    }
    if (pool->holds->capturing == part) {
        pool->holds->capturing = NULL;
        pool->capture = NULL;
    }
    remove_empty_parts(pool);
    wspi_holds_refresh(pool);
}

void wspi_part_abandon(wsp_pool *pool, const wsp_graph *graph) {
    wspi_part *part = find_part(pool, graph);
    if (part) {
        part->anchor = false;
        remove_empty_parts(pool);
    }
}

/* ---- Allocating and pinning ---- */

static wsp_status pin_by_name(wsp_pool *pool, wspi_part *part, wspi_hold *hold) {
    bool known = wspi_map_find(&part->pins, hold->address) != NULL;
    if (!known && wspi_map_put(&part->pins, hold->address, (uintptr_t)hold))
        return WSP_OK;
    wspi_hold_drop(pool, hold);
    return known ? WSP_OK : WSP_E_OUT_OF_MEMORY;
}

wsp_status wspi_part_pin(wsp_pool *pool, wsp_graph *graph, const void *ptr) {
    wspi_hold *hold = NULL;
    wsp_status status = wspi_hold_take(pool, ptr, &hold);
    if (status)
        return status;
    wspi_part *part = obtain_part(pool, graph);
    if (!part)
        wspi_hold_drop(pool, hold);
    status = part ? pin_by_name(pool, part, hold) : WSP_E_OUT_OF_MEMORY;
    wspi_holds_refresh(pool);
    return status;
}

static wsp_status create_memory(wsp_pool *pool, wspi_part *part) {
    wsp_pool_options options = {.struct_size = sizeof options,
                                .flags = WSP_POOL_NO_LEARNING | WSP_POOL_NO_DECAY,
                                .stream = wspi_pool_stream(pool)};
    wsp_status status =
        wspi_pool_create(pool->device, &options, pool->account, pool->owner, &part->memory);
    if (!status) {
        part->memory->keeps_memory = true;
        part->memory->padding_bytes = pool->padding_bytes;
    }
    return status;
}

/* The pool's idle memory cannot go back during a capture, but it can be lent until release. */
static void *borrow_from_pool(wsp_pool *pool, wspi_part *part, const wspi_request *request) {
    void *ptr = wspi_core_alloc(pool, request->bytes, request->alignment);
    if (!ptr)
        return NULL;
    wspi_hold *hold = wspi_hold_create(pool, (uintptr_t)ptr, request->bytes, NULL);
    if (hold) {
        hold->reasons++;
        if (!pin_by_name(pool, part, hold))
            return ptr;
    }
    wspi_core_free(pool, ptr);
    return NULL;
}

void *wspi_part_alloc(wsp_pool *pool, const wspi_request *request) {
    wspi_part *part = pool->holds->capturing;
    if (!part->memory && create_memory(pool, part))
        return NULL;
    void *ptr = wspi_core_alloc(part->memory, request->bytes, request->alignment);
    if (!ptr)
        return wsp_last_status() == WSP_E_OUT_OF_MEMORY ? borrow_from_pool(pool, part, request)
                                                        : NULL;
    if (!wspi_hold_create(pool, (uintptr_t)ptr, request->bytes, part)) {
        wspi_core_free(part->memory, ptr);
        return NULL;
    }
    pool->holds->graph_live_bytes += request->bytes;
    return ptr;
}

/* ---- Releasing ---- */

void wspi_part_release(wsp_pool *pool, const wsp_graph *graph) {
    wspi_part *part = find_part(pool, graph);
    if (!part)
        return;
    part->graph = NULL;
    pool->holds->reap = true;
    wspi_holds_refresh(pool);
}

static void unpin_all(wsp_pool *pool, wspi_part *part) {
    while (part->older_count)
        wspi_hold_drop(pool, part->older[--part->older_count]);
    for (size_t i = 0; i < part->pins.capacity; i++)
        if (part->pins.cells[i].key)
            wspi_hold_drop(pool, (wspi_hold *)(uintptr_t)part->pins.cells[i].value);
    wspi_map_destroy(&part->pins);
    part->anchor = false;
    part->finished = true;
}

static void shrink_memory(wsp_pool *pool, wspi_part *part) {
    wsp_pool *memory = part->memory;
    memory->keeps_memory = false;
    /* If this fails, the memory goes with the last buffer. */
    wspi_core_trim(memory, 0, WSPI_WAIT_NONE);
    if (memory->allocations != memory->frees)
        return;
    add_counts(&pool->holds->retired, memory);
    wspi_pool_discard(memory);
    part->memory = NULL;
}

/* A graph may be launched on any stream. After that, its buffers are the pool's stream's. */
static wsp_status wait_for_released(wsp_pool *pool) {
    bool any = false;
    for (const wspi_part *part = pool->holds->parts; part; part = part->next) {
        if (!part->graph && !part->finished)
            return wspi_device_wait_all(pool->device, wspi_pool_stream(pool));
        any |= !part->graph;
    }
    return any ? wspi_device_wait_stream(pool->device, wspi_pool_stream(pool)) : WSP_OK;
}

wsp_status wspi_parts_reap(wsp_pool *pool, wspi_wait wait) {
    wsp_status status = wait == WSPI_WAIT_NONE ? WSP_OK : wait_for_released(pool);
    if (status)
        return status;
    /* Pins first: one graph may pin the buffers of another. */
    for (wspi_part *part = pool->holds->parts; part; part = part->next)
        if (!part->graph)
            unpin_all(pool, part);
    for (wspi_part *part = pool->holds->parts; part; part = part->next)
        if (!part->graph && part->memory)
            shrink_memory(pool, part);
    remove_empty_parts(pool);
    pool->holds->reap = false;
    return WSP_OK;
}

void wspi_parts_stats(const wsp_pool *pool, wsp_stats *stats) {
    wsp_stats counts = pool->holds->retired;
    for (const wspi_part *part = pool->holds->parts; part; part = part->next) {
        stats->bookkeeping_bytes += sizeof *part + part->pins.capacity * sizeof(wspi_map_cell) +
                                    part->older_capacity * sizeof *part->older;
        if (!part->memory)
            continue;
        add_counts(&counts, part->memory);
        stats->live_bytes += part->memory->live_bytes;
        stats->live_buffers += part->memory->allocations - part->memory->frees;
        stats->bookkeeping_bytes +=
            sizeof *part->memory + wspi_heap_bookkeeping_bytes(&part->memory->heap);
    }
    stats->allocations += counts.allocations;
    stats->hits += counts.hits;
    stats->misses += counts.misses;
    stats->device_allocs += counts.device_allocs;
    stats->device_frees += counts.device_frees;
}
