/* The calls of streams.h on buffers and streams, for a wsp_pool and for a wsp_shared. */
#include "shared/shared.h"

/* A fence says nothing about the later launches of a graph, so a use inside one is a pin. The
 * graph's own stream needs none in the pool that serves it. */
static wsp_status use_in_pool(wsp_pool *pool, wsp_graph *graph, void *ptr, void *stream) {
    wsp_status status = wspi_use_add(pool, ptr, stream);
    if (status || !graph || (pool->capture == graph && stream == wspi_pool_stream(pool)))
        return status;
    return wspi_part_pin(pool, graph, ptr);
}

wsp_status wsp_use_on_stream(wsp_pool *pool, void *ptr, void *stream) {
    if (!pool)
        return WSPI_NULL_ARGUMENT("pool");
    wsp_graph *graph = wspi_graph_on_stream(pool->capture, pool->device, stream);
    wsp_status status = use_in_pool(pool, graph, ptr, stream);
    return status == WSP_E_UNKNOWN_POINTER ? wspi_pool_unknown(pool, ptr) : status;
}

wsp_status wsp_shared_use_on_stream(wsp_shared *shared, void *ptr, void *stream) {
    if (!shared)
        return WSPI_NULL_ARGUMENT("shared");
    wspi_visit visit;
    if (!wspi_enter_address(shared, ptr, &visit))
        return wspi_shared_unknown(shared, ptr);
    wsp_graph *graph = wspi_graph_on_stream(shared->captures, shared->device, stream);
    wsp_status status = use_in_pool(visit.lane->pool, graph, ptr, stream);
    wspi_lane_leave(shared, visit);
    return status == WSP_E_UNKNOWN_POINTER ? wspi_shared_unknown(shared, ptr) : status;
}

static wsp_status wait_to_forget(wsp_device *device, void *stream, bool capturing) {
    if (capturing)
        return WSPI_FAIL(WSP_E_IN_USE, "cannot forget stream %p of %s while a graph is captured",
                         stream, device->name);
    return wspi_device_wait_stream(device, stream);
}

static void forget_in_pool(wsp_pool *pool, void *stream) {
    if (pool->inspect)
        wspi_inspect_flush(pool);
    wspi_uses_forget(pool, stream);
}

wsp_status wsp_forget_stream(wsp_pool *pool, void *stream) {
    if (!pool)
        return WSPI_NULL_ARGUMENT("pool");
    wsp_status status = wait_to_forget(pool->device, stream, pool->capture != NULL);
    if (status)
        return status;
    forget_in_pool(pool, stream);
    if (pool->options.stream == stream)
        pool->options.stream = NULL;
    return WSP_OK;
}

wsp_status wsp_shared_forget_stream(wsp_shared *shared, void *stream) {
    if (!shared)
        return WSPI_NULL_ARGUMENT("shared");
    if (!wspi_device_has_streams(shared->device))
        return WSP_OK;
    wspi_mutex_lock(&shared->mutex);
    bool capturing = shared->captures != NULL;
    wspi_mutex_unlock(&shared->mutex);
    wsp_status status = wait_to_forget(shared->device, stream, capturing);
    if (status)
        return status;
    wspi_shared_lock(shared);
    WSPI_EACH_LANE(lane, shared) {
        forget_in_pool(lane->pool, stream);
        if (wspi_lane_serves(shared, lane, stream))
            wspi_lane_vacate(lane);
    }
    wspi_shared_unlock(shared);
    return WSP_OK;
}
