/* Rows of the trace format, gathered into large writes. The recorder shares this. */
#ifndef WSPI_WRITER_H
#define WSPI_WRITER_H

#include <wspool/trace.h>

#include "base/base.h"

typedef struct {
    wsp_event_kind kind;
    uint64_t id, bytes, stream, alignment;
    const char *name;
} wspi_trace_row;

typedef struct {
    wsp_write_fn write;
    void *user;
    bool wide; /* has the columns name, stream and alignment */
    size_t used;
    char text[1 << 16];
} wspi_trace_writer;

/* Gathers the header; writes nothing yet. */
void wspi_writer_start(wspi_trace_writer *writer, bool wide, wsp_write_fn write, void *user);
wsp_status wspi_writer_add(wspi_trace_writer *writer, const wspi_trace_row *row);
wsp_status wspi_writer_flush(wspi_trace_writer *writer);

/* A wsp_write_fn whose `user` is a wspi_output. */
wsp_status wspi_write_to_output(void *user, const void *data, size_t bytes);

#endif
