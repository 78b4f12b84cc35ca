/* Makes a failed CHECK a finding of the fuzzer. */
#include "check.h"

#include <stdio.h>
#include <stdlib.h>

void check_fail(const char *file, int line, const char *format, ...) {
    printf("%s:%d: %s; last error: %s\n", file, line, format, wsp_last_error());
    fflush(stdout);
    abort();
}
