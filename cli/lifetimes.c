#include "lifetimes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    ID,
    LOWER,
    UPPER,
    SIZE,
    ALIGNMENT,
    OFFSET,
    GAPS
};

static wsp_status out_of_memory(void) {
    wsp_set_error(WSP_E_OUT_OF_MEMORY, "out of memory for the list of buffers");
    return WSP_E_OUT_OF_MEMORY;
}

static wsp_status append(cli_lifetimes *list, wsp_plan_buffer buffer, const char *id,
                         uint64_t line) {
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 256;
        if (capacity > SIZE_MAX / sizeof buffer)
            return out_of_memory();
        wsp_plan_buffer *buffers = realloc(list->buffers, capacity * sizeof *buffers);
        if (!buffers)
            return out_of_memory();
        list->buffers = buffers;
        cli_origin *origins = realloc(list->origins, capacity * sizeof *origins);
        if (!origins)
            return out_of_memory();
        list->origins = origins;
        list->capacity = capacity;
    }
    char *copy = id ? strdup(id) : NULL;
    if (id && !copy)
        return out_of_memory();
    list->origins[list->count] = (cli_origin){copy, line};
    list->buffers[list->count++] = buffer;
    return WSP_OK;
}

/* ---- A CSV of lifetimes ---- */

static bool has_cell(const wsp_table *table, size_t column) {
    const char *text = wsp_table_text(table, column);
    return text && *text;
}

/* A spreadsheet's last row, which would otherwise pass for one more buffer. */
static bool is_total_row(const wsp_table *table, const cli_lifetimes *list, uint64_t bytes) {
    if (list->count < 2 || !wsp_table_is(table, ID, "total/sum"))
        return false;
    for (size_t i = 0; i < list->count; i++)
        bytes -= list->buffers[i].size;
    return bytes == 0;
}

static wsp_status read_row(const wsp_table *table, bool inclusive, cli_lifetimes *list) {
    wsp_plan_buffer buffer = {.flags = has_cell(table, OFFSET) ? WSP_PLAN_FIXED : 0};
    uint64_t lower, upper;
    if (wsp_table_number(table, LOWER, &lower) || wsp_table_number(table, UPPER, &upper) ||
        wsp_table_number(table, SIZE, &buffer.size) ||
        wsp_table_number(table, ALIGNMENT, &buffer.alignment) ||
        wsp_table_number(table, OFFSET, &buffer.offset))
        return WSP_E_FORMAT;
    if (!has_cell(table, ID))
        return wsp_table_error(table, "the id is empty");
    if (is_total_row(table, list, buffer.size))
        return wsp_table_error(table, "this row adds up the others; remove it");
    if (lower > upper)
        return wsp_table_error(
            table, "the lifetime is reversed: it starts at %" PRIu64 " and ends at %" PRIu64, lower,
            upper);
    if (upper > (uint64_t)INT64_MAX - inclusive)
        return wsp_table_error(table, "the time %" PRIu64 " overflows 63 bits", upper);
    buffer.lower = (int64_t)lower;
    buffer.upper = (int64_t)upper + inclusive;
    return append(list, buffer, wsp_table_text(table, ID), wsp_table_line(table));
}

static int by_id_then_line(const void *left, const void *right) {
    const cli_origin *a = left, *b = right;
    int order = strcmp(a->id, b->id);
    return order ? order : (a->line > b->line) - (a->line < b->line);
}

static wsp_status check_ids(const cli_lifetimes *list) {
    if (list->count < 2)
        return WSP_OK;
    cli_origin *sorted = calloc(list->count, sizeof *sorted);
    if (!sorted)
        return out_of_memory();
    memcpy(sorted, list->origins, list->count * sizeof *sorted);
    qsort(sorted, list->count, sizeof *sorted, by_id_then_line);
    const cli_origin *repeat = NULL;
    for (size_t i = 1; i < list->count; i++)
        if (!strcmp(sorted[i - 1].id, sorted[i].id) && (!repeat || sorted[i].line < repeat->line))
            repeat = &sorted[i];
    wsp_status status = WSP_OK;
    if (repeat)
        status = wsp_set_error(
            WSP_E_FORMAT, "%s: line %" PRIu64 ": duplicate id '%.60s', first used on line %" PRIu64,
            list->source, repeat->line, repeat->id, repeat[-1].line);
    free(sorted);
    return status;
}

static wsp_status read_table(cli_input *input, bool inclusive, cli_lifetimes *list) {
    wsp_table *table = NULL;
    wsp_status status = wsp_table_open(cli_input_read, input, list->source,
                                       CLI_MINIMALLOC_COLUMNS(",alignment?,offset?,gaps?"), &table);
    bool found, gaps = false;
    while (!status && !(status = wsp_table_next(table, &found)) && found) {
        status = read_row(table, inclusive || wsp_table_layout(table) == 1, list);
        gaps |= has_cell(table, GAPS);
    }
    wsp_table_close(table);
    if (status || (status = check_ids(list)))
        return status;

    size_t never_live = 0;
    for (size_t i = 0; i < list->count; i++)
        never_live += list->buffers[i].lower == list->buffers[i].upper;
    if (never_live)
        cli_note("buffers that take no space because lower equals upper: %zu; pass --inclusive "
                 "if buffers are live at upper",
                 never_live);
    if (gaps)
        cli_note("the gaps column is ignored: each buffer keeps its space for its whole lifetime");
    return WSP_OK;
}

/* ---- A trace, where time is the number of the event ---- */

static wsp_status read_trace(cli_input *input, const char *device, cli_lifetimes *list) {
    wsp_trace_view view = {.struct_size = sizeof view};
    wsp_status status = cli_input_trace(input, device, &list->trace);
    if (!status)
        status = wsp_trace_get_view(list->trace, &view);
    for (size_t i = 0; !status && i < view.event_count; i++) {
        wsp_trace_event event = view.events[i];
        if (event.kind == WSP_EVENT_ALLOC) {
            wsp_plan_buffer buffer = {.lower = (int64_t)i,
                                      .upper = (int64_t)view.event_count,
                                      .size = view.buffers[event.buffer].bytes,
                                      .alignment = view.buffers[event.buffer].alignment};
            status = append(list, buffer, NULL, 0);
        } else if (event.kind == WSP_EVENT_FREE) {
            list->buffers[event.buffer].upper = (int64_t)i;
        }
    }
    return status;
}

wsp_status cli_lifetimes_read(cli_input *input, const char *trace_device, bool inclusive,
                              cli_lifetimes *list) {
    *list = (cli_lifetimes){.source = cli_input_name(input)};
    cli_format format;
    wsp_status status = cli_input_format(input, &format);
    if (status)
        return status;
    return format == CLI_FORMAT_MINIMALLOC ? read_table(input, inclusive, list)
                                           : read_trace(input, trace_device, list);
}

void cli_lifetimes_destroy(cli_lifetimes *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->origins[i].id);
    free(list->origins);
    free(list->buffers);
    wsp_trace_destroy(list->trace);
}

wsp_status cli_lifetimes_explain(const cli_lifetimes *list, const wsp_plan_result *result) {
    if (result->bad_buffer >= list->count)
        return wsp_last_status();
    const cli_origin *bad = &list->origins[result->bad_buffer];
    if (result->other_buffer < list->count && bad->id) {
        const cli_origin *other = &list->origins[result->other_buffer];
        return wsp_set_error(WSP_E_FORMAT,
                             "%s: line %" PRIu64 ": '%.60s' overlaps '%.60s' of line %" PRIu64
                             " while both are live",
                             list->source, bad->line, bad->id, other->id, other->line);
    }
    /* The message starts "buffer N: ", with N an index. */
    char cause[256];
    const char *message = wsp_last_error(), *colon = strchr(message, ':');
    snprintf(cause, sizeof cause, "%s", colon ? colon + 2 : message);
    return wsp_set_error(WSP_E_FORMAT, "%s: %s %" PRIu64 ": %s", list->source,
                         bad->id ? "line" : "allocation",
                         bad->id ? bad->line : (uint64_t)result->bad_buffer + 1, cause);
}

/* ---- Writing ---- */

static void write_cell(FILE *file, const char *text) {
    size_t length = strlen(text);
    if (!strpbrk(text, ",;\t\"\r\n#") && (!length || (*text != ' ' && text[length - 1] != ' '))) {
        fputs(text, file);
        return;
    }
    fputc('"', file);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', file);
        fputc(*text, file);
    }
    fputc('"', file);
}

void cli_lifetimes_write(const cli_lifetimes *list, FILE *file) {
    wsp_trace_view view = {.struct_size = sizeof view};
    bool named = list->trace && !wsp_trace_get_view(list->trace, &view) && view.name_count > 1;
    bool aligned = false;
    for (size_t i = 0; i < list->count; i++)
        aligned |= list->buffers[i].alignment != 0;

    fprintf(file, "id,lower,upper,size%s,offset%s\n", aligned ? ",alignment" : "",
            named ? ",name" : "");
    for (size_t i = 0; i < list->count; i++) {
        const wsp_plan_buffer *buffer = &list->buffers[i];
        if (list->origins[i].id)
            write_cell(file, list->origins[i].id);
        else
            fprintf(file, "%zu", i + 1);
        fprintf(file, ",%" PRId64 ",%" PRId64 ",%" PRIu64, buffer->lower, buffer->upper,
                buffer->size);
        if (aligned)
            fprintf(file, ",%" PRIu64, buffer->alignment ? buffer->alignment : 1);
        fprintf(file, ",%" PRIu64, buffer->offset);
        if (named) {
            fputc(',', file);
            write_cell(file, view.names[view.buffers[i].name]);
        }
        fputc('\n', file);
    }
}
