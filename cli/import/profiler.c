/* The Chrome trace JSON of PyTorch's profiler.
 *
 * These files reach gigabytes, and few of their events are about memory. So the file is cut
 * into events as it streams by, from its brackets and quotes alone, and Jansson parses only the
 * events that mention memory or a step. */
#include "import/import.h"

#ifdef CLI_HAVE_JANSSON
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEPTH = 64,
    MAX_EVENT_BYTES = 16 << 20,
    CHUNK_BYTES = 64 << 10
};

typedef struct {
    import_log *log;
    uint64_t line, event_line;
    char closers[MAX_DEPTH]; /* of the brackets that are open */
    size_t depth;
    size_t list_depth; /* the depth inside the list of events, or 0 outside it */
    bool in_string, escaped, ended;
    char key[16]; /* the start of the last string in the outermost object */
    size_t key_bytes;
    char *event; /* the text so far of the event that is open */
    size_t event_bytes, event_capacity;
    size_t memory_events;
} profiler_state;

static wsp_status bad_json(const profiler_state *state, uint64_t line, const char *cause) {
    return wsp_set_error(WSP_E_FORMAT, "%s: line %" PRIu64 ": %s", state->log->source, line, cause);
}

/* A number that sorts as the time does. */
static uint64_t time_key(double microseconds) {
    uint64_t bits;
    memcpy(&bits, &microseconds, sizeof bits);
    return bits >> 63 ? ~bits : bits | (uint64_t)1 << 63;
}

static wsp_status find_device(import_log *log, json_int_t type, json_int_t index, uint8_t *device) {
    /* By c10::DeviceType. */
    static const char *const types[] = {
        [0] = "cpu", [1] = "cuda", [6] = "hip", [12] = "xpu", [13] = "mps", [20] = "privateuse1"};
    char name[sizeof *log->devices];
    bool known = type >= 0 && type < (json_int_t)(sizeof types / sizeof *types) && types[type];
    int length = known ? snprintf(name, sizeof name, "%s", types[type])
                       : snprintf(name, sizeof name, "type%d", (int)type);
    if (type != 0 && index >= 0)
        snprintf(name + length, sizeof name - (size_t)length, ":%d", (int)index);
    return import_device(log, name, device);
}

/* False if the member is there but is not a whole number; 64.0 is one. */
static bool read_whole(const json_t *object, const char *key, json_int_t *value) {
    const json_t *member = json_object_get(object, key);
    double real = json_real_value(member);
    if (json_is_integer(member))
        *value = json_integer_value(member);
    else if (json_is_real(member) && fabs(real) <= 0x1p53 && real == floor(real))
        *value = (json_int_t)real;
    else
        return !member;
    return true;
}

static wsp_status add_memory_event(profiler_state *state, json_t *json) {
    const json_t *time = json_object_get(json, "ts"), *args = json_object_get(json, "args");
    json_int_t bytes = 0, address = 0, type = 0, index = -1;
    if (!json_is_number(time) || !json_object_get(args, "Bytes") ||
        !read_whole(args, "Bytes", &bytes) || !read_whole(args, "Addr", &address) ||
        !read_whole(args, "Device Type", &type) || !read_whole(args, "Device Id", &index))
        return bad_json(state, state->event_line,
                        "a [memory] event needs a number in 'ts', and whole numbers in its "
                        "'Bytes', 'Addr', 'Device Type' and 'Device Id'");
    state->memory_events++;
    if (!bytes)
        return WSP_OK;
    state->log->pair_by_size |= !json_object_get(args, "Addr");
    import_event event = {.kind = bytes > 0 ? WSP_EVENT_ALLOC : WSP_EVENT_FREE,
                          .time = time_key(json_number_value(time)),
                          .address = (uint64_t)address,
                          .bytes = bytes > 0 ? (uint64_t)bytes : -(uint64_t)bytes};
    wsp_status status = find_device(state->log, type, index, &event.device);
    return status ? status : import_add(state->log, event, NULL);
}

static wsp_status add_step_event(profiler_state *state, json_t *json) {
    double time, duration = 0;
    const char *category = "";
    if (json_unpack(json, "{s:F, s?F, s?s}", "ts", &time, "dur", &duration, "cat", &category))
        return bad_json(state, state->event_line, "a ProfilerStep needs numbers in 'ts' and 'dur'");
    /* The GPU's timeline repeats each step. */
    if (duration <= 0 || !strcmp(category, "gpu_user_annotation"))
        return WSP_OK;
    import_event event = {.kind = WSP_EVENT_STEP, .time = time_key(time + duration)};
    return import_add(state->log, event, NULL);
}

static wsp_status parse_event(profiler_state *state) {
    static const char memory[] = "[memory]", step[] = "ProfilerStep#";
    size_t bytes = state->event_bytes;
    state->event_bytes = 0;
    if (!memmem(state->event, bytes, memory, strlen(memory)) &&
        !memmem(state->event, bytes, step, strlen(step)))
        return WSP_OK;
    json_error_t error;
    json_t *json = json_loadb(state->event, bytes, 0, &error);
    if (!json)
        return bad_json(state, state->event_line + (error.line > 0 ? (uint64_t)error.line - 1 : 0),
                        error.text);
    const char *name = json_string_value(json_object_get(json, "name"));
    wsp_status status = WSP_OK;
    if (name && !strcmp(name, memory))
        status = add_memory_event(state, json);
    else if (name && !strncmp(name, step, strlen(step)))
        status = add_step_event(state, json);
    json_decref(json);
    return status;
}

static wsp_status gather(profiler_state *state, const char *from, const char *to) {
    size_t bytes = (size_t)(to - from), total = state->event_bytes + bytes;
    if (total > MAX_EVENT_BYTES)
        return bad_json(state, state->event_line, "an event is longer than the limit of 16 MiB");
    char *event = import_grow(state->event, &state->event_capacity, total, 1);
    if (!event)
        return WSP_E_OUT_OF_MEMORY;
    memcpy(event + state->event_bytes, from, bytes);
    state->event = event;
    state->event_bytes = total;
    return WSP_OK;
}

static bool in_event(const profiler_state *state) {
    return state->list_depth && state->depth > state->list_depth;
}

/* Moves through a string, to its closing quote or to `end`. */
static const char *scan_string(profiler_state *state, const char *at, const char *end) {
    for (bool escaped = state->escaped;; at++) {
        if (at == end || (*at == '"' && !escaped)) {
            state->escaped = escaped;
            state->in_string = at == end;
            return at;
        }
        escaped = *at == '\\' && !escaped;
        if (state->depth == 1 && state->key_bytes < sizeof state->key)
            state->key[state->key_bytes++] = *at;
    }
}

static wsp_status open_bracket(profiler_state *state, char bracket) {
    static const char list_key[] = "traceEvents";
    if (state->depth == MAX_DEPTH)
        return bad_json(state, state->line, "the JSON is nested deeper than the limit of 64");
    if (state->ended)
        return bad_json(state, state->line, "more follows the end of the JSON");
    bool after_key = state->depth == 1 && state->key_bytes == strlen(list_key) &&
                     !memcmp(state->key, list_key, state->key_bytes);
    if (bracket == '[' && !state->list_depth && (state->depth == 0 || after_key))
        state->list_depth = state->depth + 1;
    state->closers[state->depth++] = bracket == '[' ? ']' : '}';
    return WSP_OK;
}

static wsp_status close_bracket(profiler_state *state, char bracket) {
    if (!state->depth || state->closers[state->depth - 1] != bracket)
        return bad_json(state, state->line, "the JSON's brackets do not match");
    if (state->depth-- == state->list_depth)
        state->list_depth = 0;
    state->ended = state->depth == 0;
    return WSP_OK;
}

static wsp_status scan_chunk(profiler_state *state, const char *at, const char *end) {
    const char *event_start = at;
    wsp_status status = WSP_OK;
    for (; !status && at < end; at++) {
        if (state->in_string) {
            at = scan_string(state, at, end);
            if (at == end)
                break;
        } else if (*at == '"') {
            state->in_string = true;
            state->key_bytes = 0;
        } else if (*at == '\n') {
            state->line++;
        } else if (*at == '{' || *at == '[') {
            if (!in_event(state)) {
                event_start = at;
                state->event_line = state->line;
            }
            status = open_bracket(state, *at);
        } else if (*at == '}' || *at == ']') {
            bool was_in_event = in_event(state);
            status = close_bracket(state, *at);
            if (!status && was_in_event && !in_event(state) &&
                !(status = gather(state, event_start, at + 1)))
                status = parse_event(state);
        }
    }
    return !status && in_event(state) ? gather(state, event_start, end) : status;
}

wsp_status import_profiler(cli_input *input, import_log *log) {
    profiler_state state = {.log = log, .line = 1};
    char chunk[CHUNK_BYTES];
    size_t count;
    wsp_status status;
    while (!(status = cli_input_read(input, chunk, sizeof chunk, &count)) && count)
        if ((status = scan_chunk(&state, chunk, chunk + count)))
            break;
    free(state.event);
    if (!status && !state.ended)
        return bad_json(&state, state.line, "the JSON is cut short");
    if (!status && !state.memory_events)
        return wsp_set_error(WSP_E_FORMAT,
                             "%s is JSON with no [memory] events; "
                             "record it with torch.profiler and profile_memory=True",
                             log->source);
    return status;
}
#else
wsp_status import_profiler(cli_input *input, import_log *log) {
    (void)input;
    return wsp_set_error(WSP_E_UNSUPPORTED,
                         "%s is JSON, and this wspool was built without Jansson; "
                         "install it (Debian: libjansson-dev) and build again",
                         log->source);
}
#endif
