/* The trace format, in. */
#include <wspool/trace.h>

#include "platform/platform.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define READ_COLUMNS "action,id,bytes,name?,stream?,alignment?"
enum {
    READ_ACTION,
    READ_ID,
    READ_BYTES,
    READ_NAME,
    READ_STREAM,
    READ_ALIGNMENT
};
enum {
    READ_FORMAT_VERSION = 1
};

/* Puts the line in front of the builder's complaint. */
static wsp_status read_blame_row(const wsp_table *table, wsp_status status) {
    if (!status || status == WSP_E_OUT_OF_MEMORY)
        return status;
    return wsp_table_error(table, "%s", wsp_last_error());
}

static wsp_status read_alloc_row(const wsp_table *table, wsp_trace *trace) {
    uint64_t id, bytes, stream, alignment;
    if (wsp_table_number(table, READ_ID, &id) || wsp_table_number(table, READ_BYTES, &bytes) ||
        wsp_table_number(table, READ_STREAM, &stream) ||
        wsp_table_number(table, READ_ALIGNMENT, &alignment))
        return WSP_E_FORMAT;
    const char *name = wsp_table_text(table, READ_NAME);
    return read_blame_row(table, wsp_trace_add_alloc(trace, id, bytes, alignment, stream, name));
}

static wsp_status read_free_row(const wsp_table *table, wsp_trace *trace) {
    uint64_t id, bytes, allocated = 0;
    if (wsp_table_number(table, READ_ID, &id) || wsp_table_number(table, READ_BYTES, &bytes))
        return WSP_E_FORMAT;
    wsp_status status = read_blame_row(table, wsp_trace_add_free(trace, id, &allocated));
    if (!status && bytes != allocated)
        return wsp_table_error(
            table, "id %" PRIu64 " is freed as %" PRIu64 " bytes, but its size is %" PRIu64, id,
            bytes, allocated);
    return status;
}

/* A step's numbers mean nothing and may be left out, but other text there is damage. */
static wsp_status read_step_row(const wsp_table *table, wsp_trace *trace) {
    uint64_t unused;
    for (size_t column = READ_ID; column <= READ_BYTES; column++)
        if (*wsp_table_text(table, column) && wsp_table_number(table, column, &unused))
            return WSP_E_FORMAT;
    return read_blame_row(table, wsp_trace_add_step(trace));
}

static wsp_status read_version_row(const wsp_table *table) {
    uint64_t version;
    wsp_status status = wsp_table_number(table, READ_ID, &version);
    if (status || version == READ_FORMAT_VERSION)
        return status;
    wsp_table_error(table, "the trace is in format version %" PRIu64 "; wspool %s reads version %d",
                    version, wsp_version(), READ_FORMAT_VERSION);
    return WSPI_FAIL(WSP_E_UNSUPPORTED, "%s", wsp_last_error());
}

static wsp_status read_row(const wsp_table *table, wsp_trace *trace) {
    if (wsp_table_is(table, READ_ACTION, "alloc"))
        return read_alloc_row(table, trace);
    if (wsp_table_is(table, READ_ACTION, "free"))
        return read_free_row(table, trace);
    if (wsp_table_is(table, READ_ACTION, "step"))
        return read_step_row(table, trace);
    if (wsp_table_is(table, READ_ACTION, "version"))
        return read_version_row(table);
    return wsp_table_error(table, "unknown action '%.40s'; expected alloc, free or step",
                           wsp_table_text(table, READ_ACTION));
}

wsp_status wsp_trace_read_from(wsp_read_fn read, void *user, const char *source, wsp_trace **out) {
    if (!out)
        return WSPI_NULL_ARGUMENT("out");
    wsp_table *table = NULL;
    wsp_trace *trace = NULL;
    wsp_status status = wsp_table_open(read, user, source, READ_COLUMNS, &table);
    if (!status)
        status = wsp_trace_create(&trace);
    for (bool found; !status && !(status = wsp_table_next(table, &found)) && found;)
        status = read_row(table, trace);
    wsp_table_close(table);
    if (status)
        wsp_trace_destroy(trace);
    else
        *out = trace;
    return status;
}

typedef struct {
    FILE *file;
    const char *path;
} read_file;

static wsp_status read_file_failed(const read_file *input) {
    return WSPI_FAIL(WSP_E_IO, "cannot read %s: %s", input->path, strerror(errno));
}

static wsp_status read_file_bytes(void *user, void *buffer, size_t capacity, size_t *count) {
    read_file *input = user;
    *count = fread(buffer, 1, capacity, input->file);
    return ferror(input->file) ? read_file_failed(input) : WSP_OK;
}

wsp_status wsp_trace_read(const char *path, wsp_trace **out) {
    if (!path)
        return WSPI_NULL_ARGUMENT("path");
    read_file input = {fopen(path, "rbe"), path};
    if (!input.file)
        return read_file_failed(&input);
    wsp_status status = wsp_trace_read_from(read_file_bytes, &input, path, out);
    fclose(input.file);
    return status;
}
