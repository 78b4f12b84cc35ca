/* Finds the stretch of the history that repeats.
 *
 * A call's shape is its place in the order: 0 for an allocation, and for a free the age of the
 * buffer. Shapes repeat even where sizes do not. The Z algorithm gives, for every period at
 * once, how far back from the present the shapes repeat with it; the period that reaches
 * furthest wins, so a step wins over the layers inside it.
 *
 * Where the number of calls changes from step to step nothing repeats exactly, and one recent
 * step stands for the rest. Without marks, a size that comes once a step tells the steps apart. */
#include "base/map.h"
#include "pool/steps/learner.h"

#include <stdlib.h>

typedef struct {
    size_t period, coverage, longest_match;
} repetition;

/* `tokens` runs backwards in time. `reach` is scratch space of the same length. */
static repetition find_repetition(const uint32_t *tokens, uint32_t *reach, size_t count) {
    repetition best = {0};
    for (size_t period = 1, left = 0, right = 0; period < count; period++) {
        size_t match = period < right ? wspi_min(right - period, reach[period - left]) : 0;
        while (period + match < count && tokens[match] == tokens[period + match])
            match++;
        reach[period] = (uint32_t)match;
        if (period + match > right) {
            left = period;
            right = period + match;
        }
        best.longest_match = wspi_max(best.longest_match, match);
        if (match >= period && period + match > best.coverage) {
            best.period = period;
            best.coverage = period + match;
        }
    }
    return best;
}

/* A sum over neighbouring calls, so that it does not depend on where the circle is cut. */
static uint32_t shape_of(const wspi_call *calls, size_t count) {
    uint64_t sum = count;
    for (size_t i = 0; i < count; i++)
        sum += wspi_mix(wspi_mix(1, calls[i].age), calls[i ? i - 1 : count - 1].age);
    return (uint32_t)sum | 1;
}

/* Adds a call to a run of the last dozen shapes. Old buffers count by their rough age, which a
 * few calls more or less do not change. */
static uint64_t extend_run(uint64_t run, const wspi_call *call) {
    return run << 5 | (call->age < 16 ? call->age : wspi_min(12 + wspi_log2(call->age), 31));
}

/* Whether at least 3 in 4 of the short runs of shapes in `b` are in `a` too. */
static bool are_alike(const wspi_call *a, size_t a_count, const wspi_call *b, size_t b_count) {
    if (a_count < 16 || b_count < 16 ||
        wspi_max(a_count, b_count) > wspi_min(a_count, b_count) * 3 / 2)
        return false;
    size_t cells = (size_t)8 << wspi_log2(a_count), missing = 0;
    uint8_t *seen = wspi_calloc(cells, 1);
    if (!seen)
        return false;
    uint64_t run = 0;
    for (size_t i = 0; i < a_count; i++) {
        uint8_t *cell = &seen[wspi_mix(0, run = extend_run(run, &a[i])) & (cells - 1)];
        *cell = (uint8_t)(*cell + (*cell < 255));
    }
    run = 0;
    for (size_t i = 0; i < b_count && missing <= b_count / 4; i++) {
        uint8_t *cell = &seen[wspi_mix(0, run = extend_run(run, &b[i])) & (cells - 1)];
        missing += !*cell;
        *cell = (uint8_t)(*cell - (*cell > 0));
    }
    free(seen);
    return missing <= b_count / 4;
}

/* ---- With step marks. Step i runs from mark i - 1 to mark i. ---- */

static size_t mark_index(const wspi_history *history, size_t mark) {
    return (size_t)(history->marks[mark].time - history->start);
}

static wspi_pattern pattern_of_steps(const wspi_history *history, size_t first, size_t count) {
    wspi_pattern pattern = {.first_mark = first, .mark_count = count, .promising = true};
    pattern.begin = mark_index(history, first - 1);
    pattern.length = mark_index(history, first + count - 1) - pattern.begin;
    pattern.shape = shape_of(history->calls + pattern.begin, pattern.length);
    return pattern;
}

/* The longest of the last three steps that is like another: skipping calls is the easier way. */
static wspi_pattern rough_marked_pattern(const wspi_history *history) {
    wspi_pattern steps[3], best = {0};
    for (size_t i = 0; i < 3; i++)
        steps[i] = pattern_of_steps(history, history->mark_count - 1 - i, 1);
    for (size_t i = 0; i < 3; i++)
        for (size_t j = 0; j < 3; j++)
            if (i != j && steps[i].length > best.length &&
                are_alike(history->calls + steps[i].begin, steps[i].length,
                          history->calls + steps[j].begin, steps[j].length))
                best = steps[i];
    return best;
}

wspi_pattern wspi_find_marked_pattern(wspi_history *history) {
    uint32_t tokens[WSPI_MAX_MARKS] = {0}, reach[WSPI_MAX_MARKS];
    size_t steps = history->calls && history->mark_count ? history->mark_count - 1 : 0;
    for (size_t i = 0; i < steps; i++) {
        wspi_mark *mark = &history->marks[steps - i];
        if (!mark->shape)
            mark->shape = pattern_of_steps(history, steps - i, 1).shape;
        tokens[i] = mark->shape;
    }
    repetition found = find_repetition(tokens, reach, steps);
    if (!found.period)
        return steps >= 4 ? rough_marked_pattern(history) : (wspi_pattern){0};
    wspi_pattern pattern = pattern_of_steps(history, steps + 1 - found.period, found.period);
    pattern.coverage = mark_index(history, steps) - mark_index(history, steps - found.coverage);
    return pattern;
}

/* ---- Without ---- */

typedef struct {
    size_t at[3]; /* the last three times that a size came, the latest first */
    size_t count;
    int64_t live_bytes; /* just before the latest, up to a constant */
} sighting;

static bool is_landmark(const sighting *size, size_t now) {
    size_t gap = size->at[0] - size->at[1], earlier = size->at[1] - size->at[2];
    return size->count >= 3 && wspi_max(gap, earlier) - wspi_min(gap, earlier) <= gap / 8 &&
           now - size->at[0] <= gap + gap / 8;
}

/* Of the sizes that come at even gaps: one with about the longest gap, when little is live. */
static const sighting *best_landmark(const sighting *sizes, size_t count, size_t now) {
    size_t longest = 0;
    const sighting *best = NULL;
    for (size_t i = 0; i < count; i++)
        if (is_landmark(&sizes[i], now) &&
            sizes[i].count >= now / (sizes[i].at[0] - sizes[i].at[1]) / 2)
            longest = wspi_max(longest, sizes[i].at[0] - sizes[i].at[1]);
    for (size_t i = 0; i < count; i++) {
        size_t gap = sizes[i].at[0] - sizes[i].at[1];
        if (is_landmark(&sizes[i], now) && gap >= longest - longest / 8 && gap <= longest &&
            (!best || sizes[i].live_bytes < best->live_bytes))
            best = &sizes[i];
    }
    return best;
}

static wspi_pattern rough_unmarked_pattern(const wspi_history *history) {
    wspi_pattern pattern = {.promising = true};
    wspi_map index = {0};
    sighting *sizes = NULL;
    size_t count = 0, capacity = 0;
    int64_t live = 0;
    for (size_t i = 0; i < history->count; i++) {
        const wspi_call *call = &history->calls[i];
        uint64_t *known = call->age ? NULL : wspi_map_find(&index, call->bytes + 1);
        if (known && sizes) {
            sighting *size = &sizes[*known];
            *size = (sighting){{i, size->at[0], size->at[1]}, size->count + 1, live};
        } else if (!call->age && count < 4096 &&
                   wspi_grow(&sizes, &capacity, count + 1, sizeof *sizes) &&
                   wspi_map_put(&index, call->bytes + 1, count)) {
            sizes[count++] = (sighting){{i}, 1, live};
        }
        live += call->age ? -(int64_t)call->bytes : (int64_t)call->bytes;
    }
    const sighting *mark = best_landmark(sizes, count, history->count);
    if (mark && mark->count >= 4 && mark->count * (mark->at[0] - mark->at[1]) >= 4096 &&
        are_alike(history->calls + mark->at[1], mark->at[0] - mark->at[1],
                  history->calls + mark->at[2], mark->at[1] - mark->at[2])) {
        pattern.begin = mark->at[1];
        pattern.length = mark->at[0] - mark->at[1];
        pattern.shape = shape_of(history->calls + pattern.begin, pattern.length);
    }
    free(sizes);
    wspi_map_destroy(&index);
    return pattern;
}

static size_t count_frees(const wspi_call *calls, size_t count) {
    size_t frees = 0;
    for (size_t i = 0; i < count; i++)
        frees += calls[i].age != 0;
    return frees;
}

/* Whether about as many buffers die as are born. The layers of a forward pass pile them up. */
static bool is_balanced(const wspi_call *calls, size_t count) {
    size_t frees = count_frees(calls, count);
    return 2 * frees <= count && count - 2 * frees <= count / 64;
}

wspi_pattern wspi_find_unmarked_pattern(const wspi_history *history, bool allow_rough) {
    size_t count = history->count;
    uint32_t *tokens = count >= 32 ? wspi_realloc(NULL, count, 2 * sizeof *tokens) : NULL;
    if (!tokens)
        return (wspi_pattern){0};
    const wspi_call *last = &history->calls[count - 1];
    for (size_t i = 0; i < count; i++)
        tokens[i] = (last - i)->age;
    repetition found = find_repetition(tokens, tokens + count, count);
    /* A short run of repeats is more likely the layers of one step than the steps. */
    bool exact = found.coverage >= wspi_max(32, wspi_min(count / 2, 2048)) &&
                 (found.coverage >= 8192 || is_balanced(last + 1 - found.period, found.period));
    if (exact) {
        /* If the sizes have a period too, slots can be exact. */
        for (size_t i = 0; i < found.coverage; i++)
            tokens[i] = (uint32_t)wspi_mix(tokens[i], (last - i)->bytes);
        repetition sized = find_repetition(tokens, tokens + count, found.coverage);
        if (sized.coverage >= found.coverage / 2 && sized.period % found.period == 0)
            found = sized;
    }
    free(tokens);
    /* Any two runs of allocations match, so only a match with frees in it means something. */
    wspi_pattern pattern = {
        .promising = found.longest_match >= 24 &&
                     (exact || count_frees(last + 1 - found.longest_match, found.longest_match))};
    if (exact) {
        pattern.begin = count - found.period;
        pattern.length = found.period;
        pattern.coverage = found.coverage;
        pattern.shape = shape_of(history->calls + pattern.begin, pattern.length);
    }
    return !exact && pattern.promising && allow_rough ? rough_unmarked_pattern(history) : pattern;
}
