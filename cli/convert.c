/* wspool convert: any input to a wspool trace, or to Chrome trace JSON for Perfetto. */
#include "cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* cli_output_close reports a failed write. */
static wsp_status write_bytes(void *file, const void *data, size_t bytes) {
    fwrite(data, 1, bytes, file);
    if (file != stdout)
        cli_progress("writing", 0, 0);
    return WSP_OK;
}

/* Each buffer is a slice, whose id pairs its two ends. */
static void write_slice_end(FILE *file, const wsp_trace_view *view, size_t index, size_t time,
                            bool begins) {
    const wsp_trace_buffer *buffer = &view->buffers[index];
    fprintf(
        file,
        ",\n{\"ph\":\"%c\",\"pid\":1,\"tid\":1,\"ts\":%zu,\"cat\":\"buffer\",\"id\":%zu,\"name\":",
        begins ? 'b' : 'e', time, index + 1);
    cli_json_string(file, buffer->name ? view->names[buffer->name] : "buffer");
    if (begins)
        fprintf(file, ",\"args\":{\"bytes\":%" PRIu64 ",\"stream\":%" PRIu32 "}", buffer->bytes,
                buffer->stream);
    fputc('}', file);
}

/* A trace has an order and no clock, so each event lasts a microsecond. */
static wsp_status write_chrome(const wsp_trace *trace, FILE *file) {
    wsp_trace_view view = {.struct_size = sizeof view};
    wsp_status status = wsp_trace_get_view(trace, &view);
    bool *freed = status ? NULL : calloc(view.buffer_count + 1, sizeof *freed);
    if (!freed)
        return status ? status : wsp_set_error(WSP_E_OUT_OF_MEMORY, "out of memory to convert");
    fputs("{\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\","
          "\"args\":{\"name\":\"wspool\"}}",
          file);
    uint64_t live_bytes = 0;
    for (size_t i = 0, steps = 0, step_start = 0; i < view.event_count && !ferror(file); i++) {
        wsp_trace_event event = view.events[i];
        if (i % 16384 == 0 && file != stdout)
            cli_progress("writing", i, view.event_count);
        if (event.kind == WSP_EVENT_STEP) {
            fprintf(file,
                    ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":1,\"ts\":%zu,\"dur\":%zu,"
                    "\"name\":\"step %zu\"}",
                    step_start, i + 1 - step_start, ++steps);
            step_start = i + 1;
            continue;
        }
        bool begins = event.kind == WSP_EVENT_ALLOC;
        uint64_t bytes = view.buffers[event.buffer].bytes;
        live_bytes = begins ? live_bytes + bytes : live_bytes - bytes;
        freed[event.buffer] = !begins;
        write_slice_end(file, &view, event.buffer, i, begins);
        fprintf(file,
                ",\n{\"ph\":\"C\",\"pid\":1,\"ts\":%zu,\"name\":\"live\","
                "\"args\":{\"bytes\":%" PRIu64 "}}",
                i, live_bytes);
    }
    for (size_t i = 0; i < view.buffer_count; i++)
        if (!freed[i])
            write_slice_end(file, &view, i, view.event_count, false);
    fputs("\n]}\n", file);
    free(freed);
    return WSP_OK;
}

static bool has_suffix(const char *path, const char *suffix) {
    const char *dot = strrchr(path, '.');
    return dot && !strcasecmp(dot, suffix);
}

static int run(const cli_arguments *arguments) {
    const char *path = cli_value(arguments, "output"), *format = cli_value(arguments, "format");
    if (!path)
        path = "-";
    if (!format)
        format = has_suffix(path, ".json") ? "chrome" : "wspool";
    bool chrome = !strcmp(format, "chrome");
    if (!chrome && strcmp(format, "wspool"))
        return cli_usage_error(arguments, "--format takes wspool or chrome, not '%s'", format);
    if (has_suffix(path, ".gz"))
        return cli_usage_error(arguments, "convert does not compress; pipe its output to gzip");

    wsp_trace *trace = NULL;
    wsp_status status = cli_load_trace(arguments, &trace);
    cli_progress_end();
    FILE *file = status ? NULL : cli_output_open(path);
    if (file)
        status = cli_output_close(file, chrome ? write_chrome(trace, file)
                                               : wsp_trace_write_to(trace, write_bytes, file));
    wsp_trace_destroy(trace);
    return cli_finish(file ? status : wsp_last_status());
}

static const cli_option options[] = {
    {"output", 'o', "FILE", "where to write (default: standard output)"},
    {"format", 0, "NAME", "wspool or chrome (default: chrome if FILE ends in .json)"},
    {0}};

static const cli_command convert = {
    .name = "convert",
    .summary = "write a trace in wspool's format, or as Chrome trace JSON for Perfetto",
    .operand = "TRACE",
    .options = options,
    .run = run};
CLI_REGISTER(convert)
