/* MiniMalloc's CSV of lifetimes, as the calls that would give them. */
#include "import/import.h"

#include <inttypes.h>

enum {
    ID,
    LOWER,
    UPPER,
    SIZE,
    ALIGNMENT
};

typedef struct {
    import_log *log;
    size_t never_live;
    uint64_t total_bytes;
} minimalloc_state;

static wsp_status read_row(const wsp_table *table, void *user) {
    minimalloc_state *state = user;
    uint64_t lower, upper, bytes, alignment;
    if (wsp_table_number(table, LOWER, &lower) || wsp_table_number(table, UPPER, &upper) ||
        wsp_table_number(table, SIZE, &bytes) || wsp_table_number(table, ALIGNMENT, &alignment))
        return WSP_E_FORMAT;
    if (bytes == state->total_bytes && wsp_table_is(table, ID, "total/sum"))
        return wsp_table_error(table, "this row adds up the others; remove it");
    state->total_bytes += bytes;
    if (upper >= INT64_MAX)
        return wsp_table_error(table, "the time %" PRIu64 " is too large", upper);
    upper += wsp_table_layout(table) == 1; /* "end" is inclusive */
    if (lower > upper)
        return wsp_table_error(table,
                               "the lifetime is reversed: it starts at %" PRIu64 " and ends at %s",
                               lower, wsp_table_text(table, UPPER));
    if (alignment & (alignment - 1))
        return wsp_table_error(table, "alignment %" PRIu64 " is not a power of two", alignment);
    if (lower == upper) {
        state->never_live++;
        return WSP_OK;
    }
    /* Lifetimes are half-open, so at one time the frees come first. */
    import_event event = {.kind = WSP_EVENT_ALLOC,
                          .time = 2 * lower + 1,
                          .address = wsp_table_line(table),
                          .bytes = bytes,
                          .alignment_log2 = alignment ? (uint8_t)__builtin_ctzll(alignment) : 0};
    wsp_status status = import_add(state->log, event, wsp_table_text(table, ID));
    event.kind = WSP_EVENT_FREE;
    event.time = 2 * upper;
    return status ? status : import_add(state->log, event, NULL);
}

wsp_status import_minimalloc(cli_input *input, import_log *log) {
    minimalloc_state state = {.log = log};
    wsp_status status = import_rows(cli_input_read, input, log->source,
                                    CLI_MINIMALLOC_COLUMNS(",alignment?"), read_row, &state);
    if (!status && state.never_live)
        cli_note("buffers with an empty lifetime, left out: %zu", state.never_live);
    return status;
}
