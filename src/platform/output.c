/* Writes beside the target, then renames over it. */
#include "platform/platform.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static wsp_status output_failed(wspi_output *output, const char *path) {
    wsp_set_error(WSP_E_IO, "cannot write %s: %s", path, strerror(errno ? errno : EIO));
    wspi_output_discard(output);
    return WSP_E_IO;
}

/* Absolute, so that the program may change folder meanwhile, and through any link. */
static char *output_target(const char *path) {
    char full[PATH_MAX], folder[PATH_MAX];
    if (realpath(path, full))
        return wspi_strdup(full);
    bool joined = path[0] != '/' && getcwd(folder, sizeof folder) &&
                  snprintf(full, sizeof full, "%s/%s", folder, path) < (int)sizeof full;
    return wspi_strdup(joined ? full : path);
}

wsp_status wspi_output_open(wspi_output *output, const char *path) {
    static atomic_uint serial;
    *output = (wspi_output){0};
    struct stat old;
    bool exists = stat(path, &old) == 0, direct = exists && !S_ISREG(old.st_mode);
    output->path = direct ? wspi_strdup(path) : output_target(path);
    if (!output->path)
        return WSP_E_OUT_OF_MEMORY;
    if (!direct) {
        size_t size = strlen(output->path) + 48;
        output->temporary = wspi_calloc(size, 1);
        if (!output->temporary) {
            wspi_output_discard(output);
            return WSP_E_OUT_OF_MEMORY;
        }
        snprintf(output->temporary, size, "%s.%lu-%u.part", output->path, wspi_process_id(),
                 atomic_fetch_add(&serial, 1));
    }
    output->file = direct ? fopen(path, "we") : fopen(output->temporary, "wxe");
    if (!output->file)
        return output_failed(output, path);
    if (exists && !direct)
        fchmod(fileno(output->file), old.st_mode & 0777);
    return WSP_OK;
}

wsp_status wspi_output_commit(wspi_output *output) {
    bool failed = ferror(output->file);
    failed |= fclose(output->file) != 0;
    output->file = NULL;
    if (failed || (output->temporary && rename(output->temporary, output->path) != 0))
        return output_failed(output, output->path);
    free(output->temporary);
    output->temporary = NULL;
    wspi_output_discard(output);
    return WSP_OK;
}

void wspi_output_discard(wspi_output *output) {
    if (output->file)
        fclose(output->file);
    if (output->temporary)
        unlink(output->temporary);
    free(output->temporary);
    free(output->path);
    *output = (wspi_output){0};
}
