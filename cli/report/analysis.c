/* What follows from the trace alone: lifetimes, live bytes, the peak, and what piles up. */
#include "report.h"

#include <stdlib.h>
#include <string.h>

static void follow_events(report *out) {
    const wsp_trace_view *view = &out->view;
    uint64_t live = 0;
    size_t steps = 0, column = 0, left_in_column = out->column_events;
    for (uint32_t time = 0; time < view->event_count; time++) {
        wsp_trace_event event = view->events[time];
        if (event.kind == WSP_EVENT_ALLOC) {
            out->spans[event.buffer] = (report_span){time, (uint32_t)view->event_count};
            live += view->buffers[event.buffer].bytes;
        } else if (event.kind == WSP_EVENT_FREE) {
            out->spans[event.buffer].end = time;
            live -= view->buffers[event.buffer].bytes;
        } else {
            out->steps[steps++] = time;
            if (!out->peak_step && time >= view->peak_event)
                out->peak_step = steps;
        }
        if (live > out->live_bytes[column])
            out->live_bytes[column] = live;
        if (--left_in_column == 0) {
            column++;
            left_in_column = out->column_events;
        }
    }
}

static bool is_live(report_span span, size_t time) {
    return span.start <= time && time < span.end;
}

static int order(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

/* ---- What is live at a moment ---- */

static int by_name_and_size(const void *left, const void *right) {
    const report_group *a = left, *b = right;
    return a->name != b->name ? order(a->name, b->name) : order(a->bytes, b->bytes);
}

static int largest_total_first(const void *left, const void *right) {
    const report_group *a = left, *b = right;
    int result = order(b->total_bytes, a->total_bytes);
    return result ? result : by_name_and_size(left, right);
}

/* Joins equal groups, or with `across_sizes` all those of one name. Returns the new count. */
static size_t merge_groups(report_group *groups, size_t count, bool across_sizes) {
    qsort(groups, count, sizeof *groups, by_name_and_size);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        report_group *last = kept ? &groups[kept - 1] : NULL, next = groups[i];
        if (last && last->name == next.name &&
            (last->bytes == next.bytes || (across_sizes && next.name))) {
            last->total_bytes += next.total_bytes;
            last->count += next.count;
            last->bytes = last->bytes == next.bytes ? next.bytes : 0;
        } else {
            groups[kept++] = next;
        }
    }
    qsort(groups, kept, sizeof *groups, largest_total_first);
    return kept;
}

static wsp_status find_live(const report *in, size_t time, report_moment *out) {
    const wsp_trace_view *view = &in->view;
    for (size_t i = 0; i < view->buffer_count; i++)
        out->buffers += is_live(in->spans[i], time);
    out->groups = report_array(out->buffers, sizeof *out->groups);
    if (!out->groups)
        return WSP_E_OUT_OF_MEMORY;
    for (size_t i = 0, count = 0; i < view->buffer_count; i++) {
        wsp_trace_buffer buffer = view->buffers[i];
        if (is_live(in->spans[i], time)) {
            out->groups[count++] = (report_group){buffer.bytes, buffer.bytes, buffer.name, 1};
            out->bytes += buffer.bytes;
        }
    }
    out->group_count = out->name_count = merge_groups(out->groups, out->buffers, false);
    out->by_name = report_array(out->group_count, sizeof *out->by_name);
    if (!out->by_name)
        return WSP_E_OUT_OF_MEMORY;
    memcpy(out->by_name, out->groups, out->group_count * sizeof *out->groups);
    if (view->name_count > 1)
        out->name_count = merge_groups(out->by_name, out->group_count, true);
    return WSP_OK;
}

/* ---- What piles up ---- */

typedef struct {
    uint64_t bytes;
    uint32_t name;
    uint32_t samples; /* bit n: live at sample n */
} survivor;

static int by_pile(const void *left, const void *right) {
    const survivor *a = left, *b = right;
    return a->name || b->name ? order(a->name, b->name) : order(a->bytes, b->bytes);
}

static uint32_t samples_alive(const report *in, report_span span) {
    uint32_t samples = 0;
    for (size_t i = 0; i < in->sample_count; i++)
        samples |= (uint32_t)is_live(span, in->steps[in->sample_steps[i]]) << i;
    return samples;
}

static void add_to_pile(const report *in, report_pile *pile, survivor buffer) {
    for (size_t i = 0; i < in->sample_count; i++)
        pile->live_bytes[i] += (buffer.samples >> i & 1) * buffer.bytes;
    pile->count += buffer.samples >> (in->sample_count - 1);
}

/* 0 unless the growth is steady: it rises in most intervals, falls in few, and has not ended
 * by the middle. So an optimizer's state, made once, does not count, nor do sizes that wander. */
static uint64_t growth_per_step(const report *in, const uint64_t *live_bytes) {
    size_t last = in->sample_count - 1, rises = 0, falls = 0;
    for (size_t i = 0; i < last; i++) {
        rises += live_bytes[i + 1] > live_bytes[i];
        falls += live_bytes[i + 1] < live_bytes[i];
    }
    size_t middle = last / 2;
    if (rises * 2 <= last || falls * 5 > last || live_bytes[last] <= live_bytes[middle])
        return 0;
    size_t steps = in->sample_steps[last] - in->sample_steps[middle];
    return (live_bytes[last] - live_bytes[middle] - 1) / steps + 1;
}

static void keep_if_fast(report *out, const report_pile *pile) {
    size_t at = out->pile_count;
    if (!pile->bytes_per_step ||
        (at == REPORT_MAX_PILES && pile->bytes_per_step <= out->piles[--at].bytes_per_step))
        return;
    out->pile_count = at + 1;
    for (; at && out->piles[at - 1].bytes_per_step < pile->bytes_per_step; at--)
        out->piles[at] = out->piles[at - 1];
    out->piles[at] = *pile;
}

static wsp_status find_piles(report *out) {
    const wsp_trace_view *view = &out->view;
    if (view->step_count < 3)
        return WSP_OK;
    out->sample_count = view->step_count < REPORT_SAMPLES ? view->step_count : REPORT_SAMPLES;
    for (size_t i = 0; i < out->sample_count; i++)
        out->sample_steps[i] = (uint64_t)i * (view->step_count - 1) / (out->sample_count - 1);

    survivor *survivors = report_array(view->buffer_count, sizeof *survivors);
    if (!survivors)
        return WSP_E_OUT_OF_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < view->buffer_count; i++) {
        uint32_t samples = samples_alive(out, out->spans[i]);
        if (samples)
            survivors[count++] = (survivor){view->buffers[i].bytes, view->buffers[i].name, samples};
    }
    qsort(survivors, count, sizeof *survivors, by_pile);
    for (size_t i = 0; i < count;) {
        survivor first = survivors[i];
        report_pile pile = {.name = first.name, .bytes = first.name ? 0 : first.bytes};
        for (; i < count && by_pile(&first, &survivors[i]) == 0; i++) {
            add_to_pile(out, &pile, survivors[i]);
            add_to_pile(out, &out->total, survivors[i]);
        }
        pile.bytes_per_step = growth_per_step(out, pile.live_bytes);
        keep_if_fast(out, &pile);
    }
    out->total.bytes_per_step = growth_per_step(out, out->total.live_bytes);
    free(survivors);
    return WSP_OK;
}

wsp_status report_analyse(report *out) {
    const wsp_trace_view *view = &out->view;
    if (view->event_count >= UINT32_MAX)
        return wsp_set_error(WSP_E_UNSUPPORTED, "a report takes under 2^32 events, and %s has %zu",
                             out->source, view->event_count);
    out->column_events = view->event_count / REPORT_MAX_COLUMNS + 1;
    out->column_count = (view->event_count + out->column_events - 1) / out->column_events;
    out->spans = report_array(view->buffer_count, sizeof *out->spans);
    out->steps = report_array(view->step_count, sizeof *out->steps);
    out->live_bytes = report_array(out->column_count, sizeof *out->live_bytes);
    if (!out->spans || !out->steps || !out->live_bytes)
        return WSP_E_OUT_OF_MEMORY;
    follow_events(out);
    wsp_status status = find_live(out, view->peak_event, &out->peak);
    if (status == WSP_OK)
        status = find_live(out, view->event_count - 1, &out->end);
    return status == WSP_OK ? find_piles(out) : status;
}
