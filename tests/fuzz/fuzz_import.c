/* The command's input: gzip, UTF-16, recognition, and the profiler, RMM and MiniMalloc readers.
 * Snapshots are left out: Python's own reader parses them, in another process. */
#include "support.h"

#include "cli.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    cli_input *input;
    if (cli_input_open(fuzz_file(data, size), &input))
        return 0;
    cli_format format;
    wsp_trace *trace;
    if (!cli_input_format(input, &format) && format != CLI_FORMAT_SNAPSHOT &&
        !cli_input_trace(input, NULL, &trace)) {
        fuzz_check_trace(trace);
        wsp_trace_destroy(trace);
    }
    cli_input_close(input);
    return 0;
}
