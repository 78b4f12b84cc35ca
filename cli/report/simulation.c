/* Runs the trace on a real pool, for its held bytes and addresses, and on the other policies. */
#include "report.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

/* ---- A device that packs its regions into one range, so that the map has few gaps ---- */

#define FIRST_ADDRESS ((uintptr_t)1 << 16)
#define GRANULE_BYTES 64

typedef struct {
    uintptr_t address;
    uint32_t handle;
} region;

typedef struct {
    report *out;
    wsp_pool *pool;
    policy *range;
    void *regions; /* a tsearch tree */
    uint64_t held_bytes, recent_peak_bytes;
    size_t allocations;
} run;

static int by_address(const void *left, const void *right) {
    const region *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static void *packed_alloc(void *context, size_t bytes, size_t alignment) {
    run *state = context;
    uint64_t slack = alignment > GRANULE_BYTES ? alignment - GRANULE_BYTES : 0;
    region *added = malloc(sizeof *added);
    uint32_t handle = added ? policy_alloc(state->range, bytes + slack) : 0;
    if (handle) {
        uint64_t address = FIRST_ADDRESS + policy_address(state->range, handle) + slack;
        address &= ~(slack + GRANULE_BYTES - 1);
        *added = (region){(uintptr_t)address, handle};
        if (address <= UINTPTR_MAX - bytes && tsearch(added, &state->regions, by_address)) {
            state->held_bytes += bytes;
            if (state->held_bytes > state->recent_peak_bytes)
                state->recent_peak_bytes = state->held_bytes;
            return (void *)added->address;
        }
        policy_free(state->range, handle);
    }
    free(added);
    return NULL;
}

static void packed_free(void *context, void *ptr, size_t bytes) {
    run *state = context;
    region key = {.address = (uintptr_t)ptr};
    region *found = *(region **)tfind(&key, &state->regions, by_address);
    tdelete(&key, &state->regions, by_address);
    policy_free(state->range, found->handle);
    free(found);
    state->held_bytes -= bytes;
}

/* ---- wspool ---- */

static void note_address(void *user, const wsp_event *event) {
    run *state = user;
    if (event->kind != WSP_EVENT_ALLOC)
        return;
    uint64_t address = (uintptr_t)event->ptr - FIRST_ADDRESS;
    state->out->addresses[state->allocations++] = address;
    if (address + event->bytes > state->out->address_limit)
        state->out->address_limit = address + event->bytes;
}

static void note_held(void *user, size_t done) {
    run *state = user;
    report *out = state->out;
    uint32_t events = (uint32_t)out->column_events;
    if ((uint32_t)done % events && done < out->view.event_count)
        return;
    out->held_bytes[(done - 1) / events] = state->recent_peak_bytes;
    state->recent_peak_bytes = state->held_bytes;
    cli_progress("replaying", done, out->view.event_count);
}

static wsp_status note_stats(void *user) {
    run *state = user;
    state->out->stats.struct_size = sizeof state->out->stats;
    return wsp_pool_stats(state->pool, &state->out->stats);
}

static wsp_status run_wspool(report *out) {
    run state = {.out = out, .range = policy_create(POLICY_BEST_FIT)};
    if (!state.range)
        return wsp_set_error(WSP_E_OUT_OF_MEMORY, "out of memory for a simulated device");
    wsp_device_ops ops = {.struct_size = sizeof ops,
                          .context = &state,
                          .alloc = packed_alloc,
                          .free = packed_free,
                          .name = "the simulated device"};
    wsp_replay_options options = {.struct_size = sizeof options,
                                  .after_event = note_held,
                                  .at_end = note_stats,
                                  .user = &state};
    out->warm.struct_size = sizeof out->warm;
    out->address_limit = 1;
    wsp_device *device = NULL;
    wsp_status status = wsp_device_custom(&ops, &device);
    if (status == WSP_OK)
        status = wsp_pool_create(device, NULL, &state.pool);
    if (status == WSP_OK)
        status = wsp_observe(state.pool, note_address, &state);
    if (status == WSP_OK)
        status = wsp_replay(out->trace, state.pool, &options, &out->warm);
    wsp_pool_destroy(state.pool);
    wsp_device_close(device);
    policy_destroy(state.range);
    return status;
}

/* ---- The other policies, each on a thread of its own ---- */

typedef struct {
    const wsp_trace_view *view;
    policy_kind kind;
    policy_usage usage;
    bool finished, has_thread;
    pthread_t thread;
} policy_run;

static void *run_policy(void *argument) {
    policy_run *job = argument;
    const wsp_trace_view *view = job->view;
    policy *pool = policy_create(job->kind);
    uint32_t *handles = report_array(view->buffer_count, sizeof *handles);
    bool ok = pool && handles;
    for (size_t i = 0; ok && i < view->event_count; i++) {
        wsp_trace_event event = view->events[i];
        /* With many live buffers, each free would wait for three cache misses in a row. */
        if (i + 24 < view->event_count) {
            __builtin_prefetch(&handles[view->events[i + 24].buffer]);
            policy_prefetch(pool, handles[view->events[i + 16].buffer], false);
            policy_prefetch(pool, handles[view->events[i + 8].buffer], true);
        }
        if (event.kind == WSP_EVENT_ALLOC) {
            handles[event.buffer] = policy_alloc(pool, view->buffers[event.buffer].bytes);
            ok = handles[event.buffer];
        } else if (event.kind == WSP_EVENT_FREE) {
            policy_free(pool, handles[event.buffer]);
            handles[event.buffer] = 0;
        }
    }
    if (ok)
        job->usage = policy_used(pool);
    job->finished = ok;
    free(handles);
    policy_destroy(pool);
    return NULL;
}

wsp_status report_simulate(report *out) {
    out->held_bytes = report_array(out->column_count, sizeof *out->held_bytes);
    out->addresses = report_array(out->view.buffer_count, sizeof *out->addresses);
    if (!out->held_bytes || !out->addresses)
        return WSP_E_OUT_OF_MEMORY;

    policy_run jobs[POLICY_COUNT];
    for (policy_kind kind = 0; kind < POLICY_COUNT; kind++) {
        policy_run *job = &jobs[kind];
        *job = (policy_run){.view = &out->view, .kind = kind};
        job->has_thread = pthread_create(&job->thread, NULL, run_policy, job) == 0;
    }
    wsp_status status = run_wspool(out);
    for (policy_kind kind = 0; kind < POLICY_COUNT; kind++) {
        policy_run *job = &jobs[kind];
        cli_progress("simulating", kind, POLICY_COUNT);
        if (job->has_thread)
            pthread_join(job->thread, NULL);
        else
            run_policy(job);
        out->policies[kind] = job->usage;
        if (status == WSP_OK && !job->finished)
            status = wsp_set_error(WSP_E_OUT_OF_MEMORY,
                                   "cannot simulate the \"%s\" policy: it would hold over 4 EiB, "
                                   "or its records do not fit in memory",
                                   policy_name(kind));
    }
    return status;
}
