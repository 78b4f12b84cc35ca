/* Takes idle memory from lanes.
 *
 * A lane's stream may have been destroyed with work still queued, so its handle is not used if
 * the device can wait for all streams at once. Every lane stays locked from the wait to the trim,
 * or a buffer could be freed in between with new work queued on it. */
#include "shared/shared.h"

#define FIRST_SWEEP_BYTES (32 * WSPI_MIB)

/* Waits for the lane's queued work, and lets go of the freed buffers that were kept for it.
 * `synchronized` carries over from lane to lane. */
static wsp_status drain_lane(wsp_shared *shared, wspi_lane *lane, bool *synchronized) {
    wsp_device *device = shared->device;
    wsp_status status = WSP_OK;
    if (lane->pool->inspect)
        wspi_inspect_flush(lane->pool);
    if (!device->ops.synchronize) {
        status = wspi_holds_drain(lane->pool);
        return status || lane->vacant ? status : wspi_device_wait_stream(device, lane->stream);
    }
    if (!*synchronized)
        status = wspi_device_wait_all(device, NULL);
    *synchronized = !status;
    if (!status)
        wspi_holds_settle(lane->pool);
    return status;
}

/* Without `synchronize`, a per-thread stream can be waited for only on its own thread. */
static bool can_drain(const wsp_shared *shared, const wspi_lane *lane) {
    return !wspi_device_has_streams(shared->device) || shared->device->ops.synchronize ||
           !lane->thread || lane->thread == wspi_thread_id();
}

static size_t held_by_all(const wsp_shared *shared) {
    return atomic_load(&shared->account.held_bytes);
}

static void plan_next_sweep(wsp_shared *shared) {
    size_t held = held_by_all(shared);
    atomic_store(&shared->sweep_bytes, held + wspi_max(held / 4, FIRST_SWEEP_BYTES));
}

wsp_status wspi_shared_reclaim(wsp_shared *shared, size_t keep_bytes) {
    if (shared->captures && held_by_all(shared) > keep_bytes)
        return WSPI_FAIL(WSP_E_IN_USE, "cannot hand memory back to %s while a graph is captured",
                         shared->device->name);
    bool synchronized = false;
    /* The caller's own lane goes last: it is the most likely to need its memory again. */
    for (int own = 0; own < 2; own++) {
        WSPI_EACH_LANE(lane, shared) {
            if (held_by_all(shared) <= keep_bytes)
                return WSP_OK;
            if (own != (wspi_last_claim->lane == lane) || !wspi_lane_has_memory(lane) ||
                !can_drain(shared, lane))
                continue;
            wsp_status status = drain_lane(shared, lane, &synchronized);
            size_t held = held_by_all(shared), excess = held - wspi_min(held, keep_bytes);
            size_t keep = lane->pool->held_bytes - wspi_min(lane->pool->held_bytes, excess);
            if (!status)
                status = wspi_core_trim(lane->pool, keep, WSPI_WAIT_NONE);
            if (status)
                return status;
        }
    }
    return WSP_OK;
}

/* The peak of the whole is bounded by the sum of the lanes' peaks. Once that sum is on record, a
 * lane that has gone quiet can start afresh, so that peaks far apart in time do not add up. */
static void restart_peak(wsp_pool *pool) {
    pool->epoch_peak_bytes = pool->live_bytes;
    pool->last_epoch_peak_bytes = pool->older_peak_bytes = 0;
}

void wspi_shared_sweep(wsp_shared *shared) {
    if (shared->captures)
        return;
    wsp_stats totals;
    wspi_shared_totals(shared, &totals);
    shared->arrivals = 0;
    if (held_by_all(shared) >= atomic_load(&shared->sweep_bytes))
        plan_next_sweep(shared);
    bool synchronized = false;
    WSPI_EACH_LANE(lane, shared) {
        bool idle = lane->calls_at_sweep == wspi_lane_calls(lane), done = idle && lane->swept;
        lane->calls_at_sweep = wspi_lane_calls(lane);
        lane->swept = done;
        if (!idle || done || lane->pool->reserved_bytes || !can_drain(shared, lane) ||
            (shared->options.flags & WSP_POOL_NO_DECAY))
            continue;
        lane->swept =
            !wspi_lane_has_memory(lane) || (!drain_lane(shared, lane, &synchronized) &&
                                            !wspi_core_trim(lane->pool, 0, WSPI_WAIT_NONE));
        restart_peak(lane->pool);
    }
}
