/* A captured graph: a part in each pool that it touches (pool/capture.c).
 *
 * A wsp_pool is treated as a wsp_shared of one lane with no lock. While any graph is being
 * captured, no lane gives memory back or waits: drivers forbid that on all threads. */
#include "shared/shared.h"

#include <stdlib.h>

struct wsp_graph {
    wsp_shared *shared; /* or NULL */
    wsp_pool *pool;     /* the one whose stream began the capture */
    uintptr_t thread;
    bool capturing;
    wsp_graph *next; /* in shared->captures */
};

static void lock_graph(const wsp_graph *graph) {
    if (graph->shared)
        wspi_shared_lock(graph->shared);
}

static void unlock_graph(const wsp_graph *graph) {
    if (graph->shared)
        wspi_shared_unlock(graph->shared);
}

/* The pool after `pool`, or the first if that is NULL. */
static wsp_pool *next_pool(const wsp_graph *graph, const wsp_pool *pool) {
    if (!graph->shared)
        return pool ? NULL : graph->pool;
    const wspi_lane *lane = pool ? ((wspi_lane *)pool->owner)->next : graph->shared->lanes;
    return lane ? lane->pool : NULL;
}

#define EACH_POOL(pool, graph) for (wsp_pool * (pool) = NULL; ((pool) = next_pool(graph, pool));)

/* A driver does not say which capture a side stream has joined. This thread's is the likeliest. */
wsp_graph *wspi_graph_on_stream(wsp_graph *captures, wsp_device *device, void *stream) {
    wsp_graph *likeliest = captures;
    for (wsp_graph *graph = captures; graph; graph = graph->next) {
        bool own = graph->thread == wspi_thread_id();
        if (stream == wspi_pool_stream(graph->pool) && (own || !wspi_stream_thread(device, stream)))
            return graph;
        if (own && likeliest->thread != graph->thread)
            likeliest = graph;
    }
    return captures && wspi_device_is_capturing(device, stream) ? likeliest : NULL;
}

wsp_status wspi_lane_join_capture(wsp_shared *shared, wspi_lane *lane) {
    /* A region that could not be entered would have to be freed, which ruins a capture. */
    if (!wspi_ranges_prepare(shared))
        return WSP_E_OUT_OF_MEMORY;
    if (lane->pool->capture || !wspi_device_has_streams(shared->device))
        return WSP_OK;
    wsp_graph *graph = wspi_graph_on_stream(shared->captures, shared->device, lane->stream);
    return graph ? wspi_part_serve(lane->pool, graph) : WSP_OK;
}

static void stop_capturing(wsp_graph *graph) {
    wsp_shared *shared = graph->shared;
    for (wsp_graph **link = shared ? &shared->captures : NULL; link && *link;) {
        if (*link == graph)
            *link = graph->next;
        else
            link = &(*link)->next;
    }
    EACH_POOL(pool, graph) {
        wspi_part_end(pool, graph);
        pool->keeps_memory = shared && shared->captures;
    }
    graph->capturing = false;
}

/* Needs everything locked. */
static wsp_status begin_capture(wsp_shared *shared, wsp_pool *own, wsp_graph **out) {
    if (own->capture)
        return WSPI_FAIL(WSP_E_IN_USE, "stream %p of %s is already being captured",
                         wspi_pool_stream(own), own->device->name);
    wsp_graph *graph = wspi_calloc(1, sizeof *graph);
    if (!graph)
        return WSP_E_OUT_OF_MEMORY;
    *graph = (wsp_graph){shared, own, wspi_thread_id(), true, NULL};
    wsp_status status = wspi_part_serve(own, graph);
    EACH_POOL(pool, graph) {
        pool->keeps_memory = true;
        if (!status)
            status = wspi_part_begin(pool, graph);
    }
    if (status) {
        stop_capturing(graph);
        EACH_POOL(pool, graph)
            wspi_part_abandon(pool, graph);
        free(graph);
        return status;
    }
    if (shared) {
        graph->next = shared->captures;
        shared->captures = graph;
        shared->graph_count++;
    }
    *out = graph;
    return WSP_OK;
}

wsp_status wsp_capture_begin(wsp_pool *pool, wsp_graph **out) {
    if (out)
        *out = NULL;
    if (!pool || !out)
        return WSPI_NULL_ARGUMENT(out ? "pool" : "out");
    return begin_capture(NULL, pool, out);
}

wsp_status wsp_shared_capture_begin(wsp_shared *shared, void *stream, wsp_graph **out) {
    if (out)
        *out = NULL;
    if (!shared || !out)
        return WSPI_NULL_ARGUMENT(out ? "shared" : "out");
    wspi_lane *lane = NULL;
    wspi_mutex_lock(&shared->mutex);
    wsp_status status = wspi_lane_for_stream(shared, stream, &lane);
    WSPI_EACH_LANE(each, shared)
        wspi_lane_lock(each);
    if (!status)
        status = begin_capture(shared, lane->pool, out);
    wspi_shared_unlock(shared);
    return status;
}

wsp_status wsp_capture_end(wsp_graph *graph) {
    if (!graph)
        return WSPI_NULL_ARGUMENT("graph");
    lock_graph(graph);
    bool capturing = graph->capturing;
    if (capturing)
        stop_capturing(graph);
    unlock_graph(graph);
    return capturing ? WSP_OK : WSPI_FAIL(WSP_E_INVALID, "the graph's capture has already ended");
}

wsp_status wsp_graph_pin(wsp_graph *graph, void *ptr) {
    if (!graph)
        return WSPI_NULL_ARGUMENT("graph");
    wsp_shared *shared = graph->shared;
    wspi_visit visit = {0};
    if (shared && !wspi_enter_address(shared, ptr, &visit))
        return wspi_shared_unknown(shared, ptr);
    wsp_status status = wspi_part_pin(shared ? visit.lane->pool : graph->pool, graph, ptr);
    if (shared)
        wspi_lane_leave(shared, visit);
    if (status != WSP_E_UNKNOWN_POINTER)
        return status;
    return shared ? wspi_shared_unknown(shared, ptr) : wspi_pool_unknown(graph->pool, ptr);
}

/* The last launch may still be running. If it cannot be waited for now, as when a garbage
 * collector releases one graph during the capture of another, a later call does that. */
static void release_parts(const wsp_graph *graph, bool may_wait) {
    wsp_device *device = graph->pool->device;
    bool waited = may_wait && !wspi_device_wait_all(device, wspi_pool_stream(graph->pool));
    EACH_POOL(pool, graph) {
        if (!wspi_part_exists(pool, graph))
            continue;
        wspi_part_release(pool, graph);
        if (waited)
            wspi_parts_reap(pool, device->ops.synchronize ? WSPI_WAIT_NONE : WSPI_WAIT_STREAM);
        wspi_holds_refresh(pool);
    }
}

wsp_status wsp_graph_release(wsp_graph *graph) {
    if (!graph)
        return WSP_OK;
    lock_graph(graph);
    /* The driver's capture may be open still, if the graph's own was never ended. */
    bool may_wait = !graph->pool->keeps_memory;
    if (graph->capturing)
        stop_capturing(graph);
    release_parts(graph, may_wait);
    if (graph->shared)
        graph->shared->graph_count--;
    unlock_graph(graph);
    free(graph);
    return WSP_OK;
}
