/* Turns a pattern into a tape.
 *
 * A buffer that is freed within one turn of its birth gets a slot, even across the end of a
 * step. One that is still live when its successor is born (`u = f(u)`) needs slots in rotation:
 * the tape then holds several turns, if that takes less memory than leaving such buffers to the
 * heap. Those that grow, or are never freed, always go to the heap. */
#include "base/map.h"
#include "pool/regions.h"
#include "pool/steps/learner.h"

#include <stdlib.h>

#define MAX_ROTATION 4u
#define SHORTEST_TAPE 128u /* going round has a cost, so a short pattern is repeated */

bool wspi_tape_create(wspi_tape *tape, size_t length, size_t slot_count) {
    *tape = (wspi_tape){.length = (uint32_t)length, .slot_count = (uint32_t)slot_count};
    tape->entries = wspi_calloc(length + 1, sizeof *tape->entries);
    tape->slots = tape->entries ? wspi_calloc(slot_count, sizeof *tape->slots) : NULL;
    if (!tape->slots) {
        wspi_tape_destroy(tape);
        return false;
    }
    for (size_t i = 0; i < length; i++)
        tape->entries[i].slot = WSPI_STEP_END;
    tape->entries[length].slot = WSPI_TAPE_END;
    return true;
}

void wspi_tape_destroy(wspi_tape *tape) {
    free(tape->entries);
    free(tape->slots);
    free(tape->grams);
    *tape = (wspi_tape){0};
}

uint64_t wspi_tape_load(const wspi_tape *tape, wspi_slot_size_fn size_of, const void *context,
                        uint32_t *low_at) {
    uint64_t wrapped = 0;
    int64_t live = 0, most = 0, least = INT64_MAX;
    for (uint32_t at = 0; at < tape->length; at++) {
        const wspi_entry *entry = &tape->entries[at];
        if (!wspi_entry_is_call(entry))
            continue;
        const wspi_slot *slot = &tape->slots[entry->slot];
        if (low_at && !entry->mate && live < least) {
            least = live;
            *low_at = at;
        }
        int64_t size = slot->free_at == WSPI_NOWHERE ? 0 : (int64_t)size_of(context, slot);
        live += entry->mate ? -size : size;
        wrapped += entry->mate > 0 ? (uint64_t)size : 0;
        most = live > most ? live : most;
    }
    return wrapped + (uint64_t)most;
}

static size_t largest_request(const void *context, const wspi_slot *slot) {
    (void)context;
    return slot->bytes;
}

void wspi_tape_finish(wspi_tape *tape) {
    for (uint32_t i = 0; i < tape->slot_count; i++) {
        const wspi_slot *slot = &tape->slots[i];
        tape->entries[slot->alloc_at] = (wspi_entry){.slot = i};
        tape->call_count++;
        if (slot->free_at == WSPI_NOWHERE)
            continue;
        tape->entries[slot->free_at] =
            (wspi_entry){.slot = i, .mate = (int32_t)slot->alloc_at - (int32_t)slot->free_at};
        tape->call_count++;
    }
    tape->marked = tape->call_count < tape->length;
    tape->swing_bytes = wspi_tape_load(tape, largest_request, NULL, &tape->low_at);
}

/* ---- Finding the way back ---- */

uint32_t wspi_gram_hash(const size_t sizes[WSPI_GRAM]) {
    uint64_t hash = 0;
    for (size_t i = 0; i < WSPI_GRAM; i++)
        hash = wspi_mix(hash, sizes[i]);
    return (uint32_t)hash;
}

static int compare_numbers(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

bool wspi_tape_index(wspi_tape *tape) {
    uint32_t count = tape->slot_count;
    if (tape->grams)
        return true;
    if (!(tape->grams = wspi_calloc(count, sizeof *tape->grams)))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        size_t sizes[WSPI_GRAM];
        for (uint32_t j = 0; j < WSPI_GRAM; j++)
            sizes[j] = tape->slots[(i + j) % count].usual_bytes;
        tape->grams[i] = (uint64_t)wspi_gram_hash(sizes) << 32 |
                         tape->slots[(i + WSPI_GRAM - 1) % count].alloc_at;
    }
    qsort(tape->grams, count, sizeof *tape->grams, compare_numbers);
    return true;
}

static size_t first_gram_from(const wspi_tape *tape, uint64_t key) {
    size_t low = 0, high = tape->slot_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (tape->grams[middle] < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

uint32_t wspi_tape_find_gram(const wspi_tape *tape, uint32_t hash, uint32_t at) {
    for (int pass = 0; pass < 2; pass++) {
        size_t i = first_gram_from(tape, (uint64_t)hash << 32 | (pass ? 0 : at));
        if (i < tape->slot_count && tape->grams[i] >> 32 == hash)
            return (uint32_t)tape->grams[i];
    }
    return WSPI_NOWHERE;
}

/* ---- From a pattern ---- */

/* What is known of the buffer that one call of the pattern allocates. */
typedef struct {
    size_t bytes, last_bytes;
    uint32_t life;     /* in calls; 0: it goes to the heap */
    uint32_t position; /* of this call within one turn of the tape */
    uint8_t alignment_log;
    bool is_alloc, varies, on_tape;
} pattern_call;

static void read_sizes(pattern_call *calls, const wspi_history *history,
                       const wspi_pattern *pattern) {
    size_t length = pattern->length, turns = wspi_min(wspi_max(pattern->coverage / length, 1), 16);
    for (size_t i = 0; i < length; i++) {
        const wspi_call *seen = &history->calls[pattern->begin + i];
        pattern_call *call = &calls[i];
        call->is_alloc = !seen->age;
        call->last_bytes = seen->bytes;
        call->varies = !pattern->coverage;
        for (size_t turn = 0; call->is_alloc && turn < turns; turn++) {
            const wspi_call *earlier = seen - turn * length;
            call->varies |= earlier->bytes != seen->bytes;
            call->bytes = wspi_max(call->bytes, earlier->bytes);
            call->alignment_log = (uint8_t)wspi_max(call->alignment_log, earlier->alignment_log);
        }
    }
}

/* Returns the longest life. */
static uint32_t read_lives(pattern_call *calls, const wspi_history *history,
                           const wspi_pattern *pattern) {
    size_t length = pattern->length;
    uint32_t longest = pattern->coverage ? 0 : (uint32_t)(length + length / 4);
    for (size_t i = 0; i < length; i++) {
        uint32_t age = history->calls[pattern->begin + i].age;
        if (!age || (age > i && !pattern->coverage) || age > MAX_ROTATION * length)
            continue;
        pattern_call *alloc = &calls[(i + MAX_ROTATION * length - age) % length];
        longest = age > longest ? age : longest;
        if (alloc->is_alloc && !alloc->life && (age < length || !alloc->varies))
            alloc->life = age;
    }
    return longest;
}

/* The most that is live at once, with or without the buffers in rotation. */
static uint64_t pattern_load(const pattern_call *calls, size_t length, int64_t *change,
                             bool rotating) {
    uint64_t base = 0;
    int64_t live = 0, most = 0;
    for (size_t i = 0; i < length; i++)
        change[i] = 0;
    for (size_t i = 0; i < length; i++) {
        if (!calls[i].life || (calls[i].life > length && !rotating))
            continue;
        change[i] += (int64_t)calls[i].bytes;
        change[(i + calls[i].life) % length] -= (int64_t)calls[i].bytes;
        base += (i + calls[i].life) / length * (uint64_t)calls[i].bytes;
    }
    for (size_t i = 0; i < length; i++)
        most = (live += change[i]) > most ? live : most;
    return base + (uint64_t)most;
}

/* How many turns the tape needs for its rotating slots; 1 leaves them to the heap. */
static size_t choose_rotation(const pattern_call *calls, size_t length) {
    size_t turns = 1, count = 0;
    uint64_t one_each = 0, on_heap = 0;
    wspi_map sizes = {0};
    for (size_t i = 0; i < length; i++) {
        if (calls[i].life <= length)
            continue;
        turns = wspi_max(turns, calls[i].life / length + 1);
        one_each += calls[i].bytes;
        count += calls[i].bytes >= WSPI_SMALL_BYTES;
        /* On the heap, buffers of one size share a spare block. */
        bool first = !wspi_map_find(&sizes, calls[i].bytes + 1);
        wspi_map_put(&sizes, calls[i].bytes + 1, 0);
        on_heap += (calls[i].life / length + first) * (uint64_t)calls[i].bytes;
    }
    wspi_map_destroy(&sizes);
    int64_t *change = turns > 1 ? wspi_calloc(length, sizeof *change) : NULL;
    if (!change)
        return 1;
    on_heap += pattern_load(calls, length, change, false);
    uint64_t on_tape = pattern_load(calls, length, change, true);
    free(change);
    /* Many lives that each span half the circle leave holes that pack badly. */
    uint64_t lanes = turns * one_each + (count > 2 ? one_each / 2 : 0);
    on_tape = on_tape > lanes ? on_tape : lanes;
    /* A short tape is cheap to repeat, and then nothing has to leave the short path. */
    uint64_t bias = length < 1024 ? 0 : on_tape / 256;
    return on_tape + bias <= on_heap && turns * length <= WSPI_MAX_TAPE ? turns : 1;
}

/* Numbers the calls that stay on the tape, with room for step ends. Returns the turn's length. */
static uint32_t place_calls(pattern_call *calls, const wspi_history *history,
                            const wspi_pattern *pattern, bool rotating) {
    size_t length = pattern->length, mark = 0;
    for (size_t i = 0; i < length; i++) {
        if (calls[i].life > length && !rotating)
            calls[i].life = 0;
        calls[i].on_tape |= calls[i].is_alloc;
        if (calls[i].life)
            calls[(i + calls[i].life) % length].on_tape = true;
    }
    const wspi_mark *marks = &history->marks[pattern->first_mark];
    uint32_t position = 0;
    for (size_t i = 0; i < length; i++) {
        for (;
             mark < pattern->mark_count && marks[mark].time <= history->start + pattern->begin + i;
             mark++)
            position++;
        calls[i].position = position;
        position += calls[i].on_tape;
    }
    return position + (uint32_t)(pattern->mark_count - mark);
}

static void fill_slots(wspi_tape *tape, const pattern_call *calls, size_t length, size_t turns) {
    uint32_t turn_length = tape->length / (uint32_t)turns;
    wspi_slot *slot = tape->slots;
    for (size_t i = 0; i < turns * length; i++) {
        const pattern_call *call = &calls[i % length];
        if (!call->is_alloc)
            continue;
        size_t end = (i + call->life) % (turns * length);
        *slot++ = (wspi_slot){
            .bytes = call->bytes,
            .last_bytes = call->last_bytes,
            .usual_bytes = call->last_bytes,
            .alloc_at = (uint32_t)(i / length) * turn_length + call->position,
            .free_at = call->life
                           ? (uint32_t)(end / length) * turn_length + calls[end % length].position
                           : WSPI_NOWHERE,
            .born = (uint32_t)(i - turns * length), /* relative to the pattern's end */
            .alignment_log = call->alignment_log,
            .varies = call->varies,
        };
    }
}

bool wspi_tape_from_pattern(wspi_tape *tape, const wspi_history *history,
                            const wspi_pattern *pattern) {
    size_t length = pattern->length, allocs = 0;
    pattern_call *calls = length <= WSPI_MAX_TAPE ? wspi_calloc(length, sizeof *calls) : NULL;
    if (!calls)
        return false;
    read_sizes(calls, history, pattern);
    uint32_t longest_life = read_lives(calls, history, pattern);
    size_t turns = choose_rotation(calls, length);
    uint32_t turn_length = place_calls(calls, history, pattern, turns > 1);
    if (!pattern->mark_count && pattern->coverage && turns * length < SHORTEST_TAPE / 4)
        turns *= SHORTEST_TAPE / (turns * length);
    bool any_planned = false;
    for (size_t i = 0; i < length; i++) {
        allocs += calls[i].is_alloc;
        any_planned |= calls[i].life != 0;
    }
    bool made = any_planned && wspi_tape_create(tape, turns * turn_length, turns * allocs);
    if (made) {
        fill_slots(tape, calls, length, turns);
        tape->period_calls = (uint32_t)length;
        tape->period_slots = (uint32_t)allocs;
        tape->longest_life = longest_life;
        tape->shape = pattern->shape;
        tape->exact = pattern->coverage != 0;
        wspi_tape_finish(tape);
    }
    free(calls);
    return made;
}
