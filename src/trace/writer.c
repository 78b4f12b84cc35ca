/* The trace format, out. */
#include "trace/writer.h"

#include "platform/platform.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    WRITER_MAX_NAME = 4096, /* longer names are cut, so that every row can be read back */
    WRITER_MAX_ROW = 2 * WRITER_MAX_NAME + 128
};

static char *writer_put_text(char *to, const char *text) {
    while (*text)
        *to++ = *text++;
    return to;
}

static char *writer_put_number(char *to, uint64_t value) {
    char digits[20];
    size_t count = 0;
    do
        digits[count++] = (char)('0' + value % 10);
    while (value /= 10);
    while (count)
        *to++ = digits[--count];
    return to;
}

static char *writer_put_name(char *to, const char *name) {
    size_t length = strlen(name);
    if (length > WRITER_MAX_NAME)
        for (length = WRITER_MAX_NAME; length && (name[length] & 0xc0) == 0x80;)
            length--; /* to the start of a UTF-8 character */
    bool quoted =
        strpbrk(name, ",\"\r\n\t\xa0") || *name == ' ' || (length && name[length - 1] == ' ');
    if (quoted)
        *to++ = '"';
    for (size_t i = 0; i < length; i++) {
        if (name[i] == '"')
            *to++ = '"';
        *to++ = name[i];
    }
    if (quoted)
        *to++ = '"';
    return to;
}

void wspi_writer_start(wspi_trace_writer *writer, bool wide, wsp_write_fn write, void *user) {
    const char *header = wide ? "action,id,bytes,name,stream,alignment\n" : "action,id,bytes\n";
    writer->write = write;
    writer->user = user;
    writer->wide = wide;
    writer->used = (size_t)(writer_put_text(writer->text, header) - writer->text);
}

wsp_status wspi_writer_flush(wspi_trace_writer *writer) {
    size_t bytes = writer->used;
    writer->used = 0;
    return bytes ? writer->write(writer->user, writer->text, bytes) : WSP_OK;
}

wsp_status wspi_writer_add(wspi_trace_writer *writer, const wspi_trace_row *row) {
    static const char *const actions[] = {
        [WSP_EVENT_ALLOC] = "alloc,", [WSP_EVENT_FREE] = "free,", [WSP_EVENT_STEP] = "step,"};
    char *to = writer_put_text(writer->text + writer->used, actions[row->kind]);
    to = writer_put_number(to, row->id);
    *to++ = ',';
    to = writer_put_number(to, row->bytes);
    if (writer->wide) {
        *to++ = ',';
        to = row->name ? writer_put_name(to, row->name) : to;
        *to++ = ',';
        to = row->stream ? writer_put_number(to, row->stream) : to;
        *to++ = ',';
        to = row->alignment ? writer_put_number(to, row->alignment) : to;
    }
    *to++ = '\n';
    writer->used = (size_t)(to - writer->text);
    return sizeof writer->text - writer->used < WRITER_MAX_ROW ? wspi_writer_flush(writer) : WSP_OK;
}

static bool writer_needs_wide_rows(const wsp_trace_view *view) {
    for (size_t i = 0; i < view->buffer_count; i++)
        if (view->buffers[i].name || view->buffers[i].stream || view->buffers[i].alignment)
            return true;
    return false;
}

static wspi_trace_row writer_row_of(const wsp_trace_view *view, wsp_trace_event event) {
    wspi_trace_row row = {.kind = (wsp_event_kind)event.kind};
    if (event.kind == WSP_EVENT_STEP)
        return row;
    const wsp_trace_buffer *buffer = &view->buffers[event.buffer];
    row.id = (uint64_t)event.buffer + 1;
    row.bytes = buffer->bytes;
    if (event.kind == WSP_EVENT_ALLOC) {
        row.name = view->names[buffer->name];
        row.stream = buffer->stream;
        row.alignment = buffer->alignment;
    }
    return row;
}

wsp_status wsp_trace_write_to(const wsp_trace *trace, wsp_write_fn write, void *user) {
    if (!trace || !write)
        return WSPI_NULL_ARGUMENT("trace or write");
    wspi_trace_writer *writer = wspi_calloc(1, sizeof *writer);
    if (!writer)
        return WSP_E_OUT_OF_MEMORY;
    wsp_trace_view view = {.struct_size = sizeof view};
    wsp_status status = wsp_trace_get_view(trace, &view);
    wspi_writer_start(writer, writer_needs_wide_rows(&view), write, user);
    for (size_t i = 0; !status && i < view.event_count; i++) {
        wspi_trace_row row = writer_row_of(&view, view.events[i]);
        status = wspi_writer_add(writer, &row);
    }
    if (!status)
        status = wspi_writer_flush(writer);
    free(writer);
    return status;
}

wsp_status wspi_write_to_output(void *user, const void *data, size_t bytes) {
    wspi_output *output = user;
    if (fwrite(data, 1, bytes, output->file) != bytes)
        return WSPI_FAIL(WSP_E_IO, "cannot write %s: %s", output->path, strerror(errno));
    return WSP_OK;
}

wsp_status wsp_trace_write(const wsp_trace *trace, const char *path) {
    if (!trace || !path)
        return WSPI_NULL_ARGUMENT("trace or path");
    wspi_output output;
    wsp_status status = wspi_output_open(&output, path);
    if (status)
        return status;
    status = wsp_trace_write_to(trace, wspi_write_to_output, &output);
    if (!status)
        return wspi_output_commit(&output);
    wspi_output_discard(&output);
    return status;
}
