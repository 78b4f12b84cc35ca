/* The command's output file. It grows under a temporary name beside the target, which even a
 * signal removes, and takes the real name only when it is complete. */
#include "cli.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *shown_path;
static char target[PATH_MAX];
static char temporary[PATH_MAX + 16]; /* "" when writing straight to a pipe or a device */

static void remove_temporary(void) {
    if (*temporary)
        unlink(temporary);
    *temporary = '\0';
}

static void die_cleanly(int signal_number) {
    remove_temporary();
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static wsp_status write_failed(void) {
    return wsp_set_error(WSP_E_IO, "cannot write %s: %s", shown_path,
                         strerror(errno ? errno : EIO));
}

static FILE *open_temporary(mode_t mode) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        if (signal(signals[i], die_cleanly) == SIG_IGN)
            signal(signals[i], SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a file size limit becomes a failed write */
    if (!realpath(shown_path, target))
        snprintf(target, sizeof target, "%s", shown_path);
    snprintf(temporary, sizeof temporary, "%s.part-XXXXXX", target);
    int descriptor = mkstemp(temporary);
    if (descriptor < 0) {
        *temporary = '\0';
        return NULL;
    }
    fchmod(descriptor, mode);
    return fdopen(descriptor, "w");
}

FILE *cli_output_open(const char *path) {
    bool is_stdout = !strcmp(path, "-");
    shown_path = is_stdout ? "standard output" : path;
    if (is_stdout)
        return stdout;
    mode_t mask = umask(0);
    umask(mask);
    struct stat old;
    bool exists = stat(path, &old) == 0;
    FILE *file = exists && !S_ISREG(old.st_mode)
                     ? fopen(path, "w")
                     : open_temporary(exists ? old.st_mode & 0777 : 0666 & ~mask);
    if (!file) {
        write_failed();
        remove_temporary();
    }
    return file;
}

wsp_status cli_output_close(FILE *file, wsp_status status) {
    cli_progress_end();
    bool failed = ferror(file);
    failed |= (file == stdout ? fflush(file) : fclose(file)) != 0;
    if (!status && (failed || (*temporary && rename(temporary, target) != 0)))
        status = write_failed();
    if (!status)
        *temporary = '\0';
    remove_temporary();
    return status;
}

/* The length of the well-formed UTF-8 character that starts here, past ASCII, or 0. */
static size_t utf8_length(const unsigned char *at) {
    size_t length = *at > 0xf4 ? 0 : *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : *at >= 0xc2 ? 2 : 0;
    unsigned low = *at == 0xe0 ? 0xa0 : *at == 0xf0 ? 0x90 : 0x80;
    unsigned high = *at == 0xed ? 0x9f : *at == 0xf4 ? 0x8f : 0xbf;
    for (size_t i = 1; i < length; i++, low = 0x80, high = 0xbf)
        if (at[i] < low || at[i] > high)
            return 0;
    return length;
}

void cli_json_string(FILE *file, const char *text) {
    putc_unlocked('"', file);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        size_t length = utf8_length(at);
        if (length)
            at += fwrite(at, 1, length, file) == length ? length - 1 : 0;
        else if (*at >= 0x80)
            fputs("\\ufffd", file);
        else if (*at < ' ' || *at == '"' || *at == '\\' || *at == '<' || *at == '>' || *at == '&')
            fprintf(file, "\\u%04x", *at);
        else
            putc_unlocked(*at, file);
    }
    putc_unlocked('"', file);
}
