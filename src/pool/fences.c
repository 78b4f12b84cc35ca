/* Uses of a buffer on other streams.
 *
 * A free must not call the driver, so it only moves the buffer's uses to a queue for each
 * stream. A later request records one fence for all that have gathered there. That fence covers
 * more work than it needs to, never less. Fences of one stream pass in order, so only the oldest
 * is ever polled. */
#include "pool/holds.h"

#include <stdlib.h>

typedef struct wspi_use {
    wspi_hold *hold;
    struct wspi_peer *peer;
    struct wspi_use *next; /* of its buffer while that is live, then in its stream's queue */
    void *fence;
    bool fenced; /* `fence` covers this use, and those up to the next that has one */
} wspi_use;

/* Another stream. It lasts as long as it has uses. */
typedef struct wspi_peer {
    void *stream;
    uintptr_t thread; /* as wspi_stream_thread */
    size_t use_count;
    wspi_use *first, *last;
    wspi_use *unfenced; /* from here on, the queue has no fence yet */
    struct wspi_peer *next;
} wspi_peer;

static wspi_peer *find_peer(const wsp_pool *pool, const void *stream) {
    uintptr_t thread = wspi_stream_thread(pool->device, stream);
    wspi_peer *peer = pool->holds ? pool->holds->peers : NULL;
    while (peer && (peer->stream != stream || peer->thread != thread))
        peer = peer->next;
    return peer;
}

static wspi_peer *add_peer(wsp_pool *pool, void *stream) {
    wspi_peer *peer = wspi_calloc(1, sizeof *peer);
    if (peer) {
        peer->stream = stream;
        peer->thread = wspi_stream_thread(pool->device, stream);
        peer->next = pool->holds->peers;
        pool->holds->peers = peer;
    }
    return peer;
}

static void remove_idle_peers(wsp_pool *pool) {
    for (wspi_peer **link = &pool->holds->peers; *link;) {
        wspi_peer *peer = *link;
        if (peer->use_count) {
            link = &peer->next;
        } else {
            *link = peer->next;
            free(peer);
        }
    }
}

/* A new use for a buffer whose reason is already counted. False if it has that use, or if memory
 * ran out, which sets *status. */
static bool link_use(wsp_pool *pool, wspi_hold *hold, void *stream, wsp_status *status) {
    wspi_peer *peer = find_peer(pool, stream);
    for (const wspi_use *use = hold->uses; use; use = use->next)
        if (use->peer == peer)
            return false;
    wspi_use *use = wspi_calloc(1, sizeof *use);
    if (use && !peer)
        peer = add_peer(pool, stream);
    if (!use || !peer) {
        free(use);
        *status = WSP_E_OUT_OF_MEMORY;
        return false;
    }
    *use = (wspi_use){.hold = hold, .peer = peer, .next = hold->uses};
    hold->uses = use;
    peer->use_count++;
    pool->holds->use_count++;
    return true;
}

wsp_status wspi_use_add(wsp_pool *pool, const void *ptr, void *stream) {
    size_t bytes = 0;
    if (!wspi_device_has_streams(pool->device) ||
        (stream == wspi_pool_stream(pool) && !wspi_stream_thread(pool->device, stream)))
        return ptr ? wspi_pool_size(pool, ptr, &bytes) : WSP_E_UNKNOWN_POINTER;
    wspi_hold *hold = NULL;
    wsp_status status = wspi_hold_take(pool, ptr, &hold);
    if (!status && !link_use(pool, hold, stream, &status))
        wspi_hold_drop(pool, hold);
    wspi_holds_refresh(pool);
    return status;
}

void wspi_uses_queue(wsp_pool *pool, wspi_hold *hold) {
    while (hold->uses) {
        wspi_use *use = hold->uses;
        wspi_peer *peer = use->peer;
        hold->uses = use->next;
        use->next = NULL;
        *(peer->first ? &peer->last->next : &peer->first) = use;
        peer->last = use;
        if (!peer->unfenced)
            peer->unfenced = use;
        pool->holds->waiting_count++;
    }
}

static void end_use(wsp_pool *pool, wspi_use *use) {
    if (use->fenced)
        wspi_fence_destroy(pool->device, use->fence);
    use->peer->use_count--;
    pool->holds->use_count--;
    wspi_hold_drop(pool, use->hold);
    free(use);
}

static void end_first_use(wsp_pool *pool, wspi_peer *peer) {
    wspi_use *use = peer->first;
    peer->first = use->next;
    if (peer->unfenced == use)
        peer->unfenced = use->next;
    pool->holds->waiting_count--;
    end_use(pool, use);
}

static bool is_another_threads(const wspi_peer *peer) {
    return peer->thread && peer->thread != wspi_thread_id();
}

static wsp_status poll_peer(wsp_pool *pool, wspi_peer *peer, bool wait) {
    wsp_device *device = pool->device;
    wsp_status status = WSP_OK;
    if (peer->unfenced && !is_another_threads(peer) &&
        !wspi_device_is_capturing(device, peer->stream)) {
        status = wspi_fence_record(device, peer->stream, &peer->unfenced->fence);
        if (status)
            return status;
        peer->unfenced->fenced = true;
        peer->unfenced = NULL;
    }
    while (peer->first && peer->first->fenced) {
        bool passed = wait;
        status = wait ? wspi_fence_wait(device, peer->first->fence)
                      : wspi_fence_query(device, peer->first->fence, &passed);
        if (status || !passed)
            break;
        do
            end_first_use(pool, peer);
        while (peer->first && !peer->first->fenced && peer->first != peer->unfenced);
    }
    return status;
}

/* For a queue that could get no fence. */
static wsp_status wait_without_fence(wsp_pool *pool, wspi_peer *peer) {
    if (!is_another_threads(peer) || !pool->device->ops.synchronize)
        return WSPI_FAIL(WSP_E_IN_USE, "cannot wait for stream %p of %s: it is %s", peer->stream,
                         pool->device->name,
                         is_another_threads(peer) ? "another thread's own" : "being captured");
    wsp_status status = wspi_device_wait_all(pool->device, peer->stream);
    while (!status && peer->first)
        end_first_use(pool, peer);
    return status;
}

wsp_status wspi_uses_poll(wsp_pool *pool, bool wait) {
    /* The driver's work ended with the driver. */
    if (pool->holds->waiting_count && wait && wspi_device_usable(pool->device))
        wspi_uses_settle(pool);
    wsp_status first_failure = WSP_OK;
    for (wspi_peer *peer = pool->holds->peers; peer; peer = peer->next) {
        wsp_status status = poll_peer(pool, peer, wait);
        if (!status && wait && peer->first)
            status = wait_without_fence(pool, peer);
        if (!first_failure)
            first_failure = status;
    }
    remove_idle_peers(pool);
    return first_failure;
}

void wspi_uses_settle(wsp_pool *pool) {
    for (wspi_peer *peer = pool->holds->peers; peer; peer = peer->next)
        while (peer->first)
            end_first_use(pool, peer);
    remove_idle_peers(pool);
}

/* True if the live buffer had a use on that stream. Its record may then be gone. */
static bool end_live_use(wsp_pool *pool, wspi_hold *hold, const wspi_peer *peer) {
    for (wspi_use **link = &hold->uses; *link; link = &(*link)->next) {
        wspi_use *use = *link;
        if (use->peer == peer) {
            *link = use->next;
            end_use(pool, use);
            return true;
        }
    }
    return false;
}

void wspi_uses_forget(wsp_pool *pool, void *stream) {
    wspi_peer *peer = find_peer(pool, stream);
    if (!peer)
        return;
    while (peer->first)
        end_first_use(pool, peer);
    /* Removing a record shifts others, so a cell is looked at again and the walk wraps. */
    const wspi_map *records = &pool->holds->records;
    for (size_t i = 0; peer->use_count;)
        if (!records->cells[i].key ||
            !end_live_use(pool, (wspi_hold *)(uintptr_t)records->cells[i].value, peer))
            i = (i + 1) % records->capacity;
    remove_idle_peers(pool);
    wspi_holds_refresh(pool);
}
