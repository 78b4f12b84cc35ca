/* Runs a trace's calls on a pool, and watches the warm part. */
#include <wspool/trace.h>

#include "base/base.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    wsp_trace_view view;
    wsp_replay_options options;
    wsp_pool *pool;
    void **pointers; /* by buffer; NULL unless it is live */
    size_t done;     /* events */
} replay_state;

static size_t replay_first_warm_event(const replay_state *replay) {
    const wsp_trace_view *view = &replay->view;
    if (view->step_count < 2 || replay->options.flags & WSP_REPLAY_IGNORE_STEPS)
        return view->event_count - (view->event_count + 2) / 3;
    size_t event = 0;
    for (size_t cold = view->step_count - wspi_max(view->step_count / 3, 1); cold; event++)
        cold -= view->events[event].kind == WSP_EVENT_STEP;
    return event;
}

static wsp_status replay_alloc(replay_state *replay, uint32_t index) {
    const wsp_trace_buffer *buffer = &replay->view.buffers[index];
    size_t bytes = (size_t)buffer->bytes, alignment = (size_t)buffer->alignment;
    if (bytes != buffer->bytes || alignment != buffer->alignment)
        return WSPI_FAIL(WSP_E_OUT_OF_MEMORY, "%" PRIu64 " bytes do not fit this address space",
                         buffer->bytes);
    void *ptr = alignment ? wsp_alloc_with(replay->pool, bytes, alignment, 0, NULL)
                          : wsp_alloc(replay->pool, bytes);
    replay->pointers[index] = ptr;
    return ptr ? WSP_OK : wsp_last_status();
}

static wsp_status replay_next(replay_state *replay) {
    wsp_trace_event event = replay->view.events[replay->done++];
    wsp_status status = WSP_OK;
    if (event.kind == WSP_EVENT_ALLOC) {
        status = replay_alloc(replay, event.buffer);
    } else if (event.kind == WSP_EVENT_FREE) {
        status = wsp_free(replay->pool, replay->pointers[event.buffer]);
        replay->pointers[event.buffer] = NULL;
    } else if (!(replay->options.flags & WSP_REPLAY_IGNORE_STEPS)) {
        status = wsp_step(replay->pool);
    }
    if (status)
        return WSPI_FAIL(status, "event %zu of the trace: %s", replay->done, wsp_last_error());
    if (replay->options.after_event)
        replay->options.after_event(replay->options.user, replay->done);
    return WSP_OK;
}

static wsp_status replay_warm_part(replay_state *replay, wsp_replay_result *result) {
    wsp_stats start = {.struct_size = sizeof start};
    wsp_status status = wsp_pool_stats(replay->pool, &start);
    wsp_stats now = start;
    result->steady_held_bytes = start.held_bytes;
    result->steady_live_bytes = start.live_bytes;
    while (!status && replay->done < replay->view.event_count) {
        bool frees = replay->view.events[replay->done].kind == WSP_EVENT_FREE;
        status = replay_next(replay);
        if (status || frees) /* a free raises neither figure */
            continue;
        status = wsp_pool_stats(replay->pool, &now);
        if (now.held_bytes > result->steady_held_bytes)
            result->steady_held_bytes = now.held_bytes;
        if (now.live_bytes > result->steady_live_bytes)
            result->steady_live_bytes = now.live_bytes;
    }
    /* A new peak may have come and gone within one call. */
    if (now.peak_held_bytes > start.peak_held_bytes)
        result->steady_held_bytes = now.peak_held_bytes;
    result->warm_device_calls =
        now.device_allocs + now.device_frees - start.device_allocs - start.device_frees;
    result->warm_allocations = now.allocations - start.allocations;
    result->warm_plan_hits = now.plan_hits - start.plan_hits;
    return status;
}

static wsp_status replay_events(replay_state *replay, wsp_replay_result *result) {
    size_t unwatched = result ? replay_first_warm_event(replay) : replay->view.event_count;
    wsp_status status = WSP_OK;
    while (!status && replay->done < unwatched)
        status = replay_next(replay);
    if (!status && result)
        status = replay_warm_part(replay, result);
    return status || !replay->options.at_end ? status
                                             : replay->options.at_end(replay->options.user);
}

wsp_status wsp_replay(const wsp_trace *trace, wsp_pool *pool, const wsp_replay_options *options,
                      wsp_replay_result *result) {
    if (!trace || !pool)
        return WSPI_NULL_ARGUMENT("trace or pool");
    replay_state replay = {.view.struct_size = sizeof replay.view, .pool = pool};
    wsp_replay_result ours = {0};
    wsp_status status =
        wspi_struct_in(&replay.options, sizeof replay.options, options, "wsp_replay_options");
    if (!status && result) /* a bad struct_size should fail before the work, not after */
        status = wspi_struct_out(result, &ours, sizeof ours, "wsp_replay_result");
    if (status || (status = wsp_trace_get_view(trace, &replay.view)))
        return status;
    if (replay.options.flags & ~WSP_REPLAY_IGNORE_STEPS)
        return WSPI_FAIL(WSP_E_INVALID, "unknown replay flags 0x%" PRIx32, replay.options.flags);
    replay.pointers = wspi_calloc(replay.view.buffer_count, sizeof *replay.pointers);
    if (!replay.pointers)
        return WSP_E_OUT_OF_MEMORY;

    status = replay_events(&replay, result ? &ours : NULL);
    for (size_t i = replay.view.buffer_count; i--;)
        if (replay.pointers[i])
            wsp_free(pool, replay.pointers[i]);
    free(replay.pointers);
    return status || !result ? status
                             : wspi_struct_out(result, &ours, sizeof ours, "wsp_replay_result");
}
