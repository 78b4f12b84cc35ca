/* The bytes of an input: file or standard input, then gzip, then UTF-16, each undone if the
 * content says so. Every stage reads the one before, and looks ahead by a buffer. */
#include "cli.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#ifdef CLI_HAVE_ZLIB
#include <zlib.h>
#endif

#define STAGE_BYTES ((size_t)256 << 10)

/* Real traces unpack to about 20 times their size. The ratio stops a bomb within moments. */
#define MAX_UNPACKED_BYTES ((uint64_t)16 << 30)
#define ALWAYS_UNPACKED_BYTES ((uint64_t)64 << 20)
#define MAX_UNPACK_RATIO 250

typedef struct stage {
    /* Appends at least one byte to `data`, which has room, or sets `drained`. */
    wsp_status (*produce)(cli_input *input, struct stage *self);
    struct stage *source;
    size_t start, end;
    bool drained;
    char data[STAGE_BYTES];
} stage;

struct cli_input {
    const char *name;
    FILE *file;
    uint64_t file_bytes, read_bytes;
    stage raw, unpacked, decoded, *last;
    iconv_t converter;
#ifdef CLI_HAVE_ZLIB
    z_stream gzip;
    uint64_t unpacked_bytes;
    bool between_members;
#endif
};

static wsp_status fill(cli_input *input, stage *self) {
    self->end -= self->start;
    memmove(self->data, self->data + self->start, self->end);
    self->start = 0;
    wsp_status status = WSP_OK;
    while (!status && !self->drained && self->end + 8 <= STAGE_BYTES)
        status = self->produce(input, self);
    return status;
}

static wsp_status read_failed(const char *name) {
    wsp_set_error(WSP_E_IO, "cannot read %s: %s", name, strerror(errno));
    return WSP_E_IO;
}

static wsp_status produce_raw(cli_input *input, stage *self) {
    size_t count = fread(self->data + self->end, 1, STAGE_BYTES - self->end, input->file);
    self->end += count;
    self->drained = feof(input->file);
    input->read_bytes += count;
    cli_progress("reading", input->read_bytes, input->file_bytes);
    return ferror(input->file) ? read_failed(input->name) : WSP_OK;
}

#ifdef CLI_HAVE_ZLIB
static wsp_status check_unpacked_size(const cli_input *input) {
    uint64_t packed = input->read_bytes - (input->raw.end - input->raw.start);
    if (input->unpacked_bytes > MAX_UNPACKED_BYTES)
        return wsp_set_error(WSP_E_FORMAT, "%s: it unpacks to more than the limit of %s",
                             input->name, cli_size_text(MAX_UNPACKED_BYTES).text);
    if (input->unpacked_bytes > ALWAYS_UNPACKED_BYTES &&
        input->unpacked_bytes / MAX_UNPACK_RATIO > packed)
        return wsp_set_error(WSP_E_FORMAT,
                             "%s: it unpacks to more than the limit of %d times its size; "
                             "if you trust it, unpack it with gunzip first",
                             input->name, MAX_UNPACK_RATIO);
    return WSP_OK;
}

static wsp_status produce_unpacked(cli_input *input, stage *self) {
    stage *source = self->source;
    wsp_status status = source->start == source->end ? fill(input, source) : WSP_OK;
    self->drained = source->start == source->end && input->between_members;
    if (status || self->drained)
        return status;
    z_stream *gzip = &input->gzip;
    gzip->next_in = (Bytef *)source->data + source->start;
    gzip->avail_in = (uInt)(source->end - source->start);
    gzip->next_out = (Bytef *)self->data + self->end;
    gzip->avail_out = (uInt)(STAGE_BYTES - self->end);
    int result = inflate(gzip, Z_NO_FLUSH);
    source->start = source->end - gzip->avail_in;
    input->unpacked_bytes += STAGE_BYTES - gzip->avail_out - self->end;
    self->end = STAGE_BYTES - gzip->avail_out;
    input->between_members = result == Z_STREAM_END;
    if (result != Z_OK && (result != Z_STREAM_END || inflateReset(gzip) != Z_OK))
        return wsp_set_error(WSP_E_FORMAT, "%s: the gzip data is damaged: %s", input->name,
                             gzip->msg ? gzip->msg : "it is cut short");
    return check_unpacked_size(input);
}
#endif

static wsp_status produce_decoded(cli_input *input, stage *self) {
    stage *source = self->source;
    wsp_status status = source->end - source->start < 4 ? fill(input, source) : WSP_OK;
    self->drained = source->start == source->end;
    if (status || self->drained)
        return status;
    char *from = source->data + source->start, *to = self->data + self->end;
    size_t from_left = source->end - source->start, to_left = STAGE_BYTES - self->end;
    iconv(input->converter, &from, &from_left, &to, &to_left);
    if (from == source->data + source->start)
        return wsp_set_error(WSP_E_FORMAT, "%s: the UTF-16 text is damaged", input->name);
    source->start = source->end - from_left;
    self->end = STAGE_BYTES - to_left;
    return WSP_OK;
}

static bool starts_with(const cli_input *input, const char *magic) {
    return input->last->end >= strlen(magic) && !memcmp(input->last->data, magic, strlen(magic));
}

static wsp_status add_stage(cli_input *input, stage *next,
                            wsp_status (*produce)(cli_input *, stage *)) {
    next->produce = produce;
    next->source = input->last;
    input->last = next;
    return fill(input, next);
}

static wsp_status add_gzip(cli_input *input) {
#ifdef CLI_HAVE_ZLIB
    if (inflateInit2(&input->gzip, MAX_WBITS + 16) != Z_OK)
        return wsp_set_error(WSP_E_OUT_OF_MEMORY, "out of memory to unpack %s", input->name);
    return add_stage(input, &input->unpacked, produce_unpacked);
#else
    return wsp_set_error(WSP_E_UNSUPPORTED,
                         "%s is gzip, and this wspool was built without zlib; unpack it first",
                         input->name);
#endif
}

static wsp_status add_utf16(cli_input *input) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (converter == (iconv_t)-1)
        return wsp_set_error(WSP_E_UNSUPPORTED, "%s is UTF-16; save it as UTF-8", input->name);
    input->converter = converter;
    return add_stage(input, &input->decoded, produce_decoded);
}

wsp_status cli_input_open(const char *path, cli_input **out) {
    cli_input *input = calloc(1, sizeof *input);
    if (!input) {
        wsp_set_error(WSP_E_OUT_OF_MEMORY, "out of memory to read %s", path);
        return WSP_E_OUT_OF_MEMORY;
    }
    bool is_stdin = !strcmp(path, "-");
    input->name = is_stdin ? "standard input" : path;
    input->file = is_stdin ? stdin : fopen(path, "rbe");
    struct stat about;
    if (input->file && fstat(fileno(input->file), &about) == 0 && S_ISREG(about.st_mode))
        input->file_bytes = (uint64_t)about.st_size;
    wsp_status status =
        input->file ? add_stage(input, &input->raw, produce_raw) : read_failed(path);
    if (!status && starts_with(input, "\x1f\x8b"))
        status = add_gzip(input);
    if (!status && (starts_with(input, "\xff\xfe") || starts_with(input, "\xfe\xff")))
        status = add_utf16(input);
    if (!status && starts_with(input, "\xef\xbb\xbf"))
        input->last->start = 3;
    if (status)
        cli_input_close(input);
    else
        *out = input;
    return status;
}

void cli_input_close(cli_input *input) {
    if (!input)
        return;
#ifdef CLI_HAVE_ZLIB
    if (input->unpacked.produce)
        inflateEnd(&input->gzip);
#endif
    if (input->decoded.produce)
        iconv_close(input->converter);
    if (input->file && input->file != stdin)
        fclose(input->file);
    free(input);
}

const char *cli_input_name(const cli_input *input) {
    return input->name;
}

const char *cli_input_head(const cli_input *input, size_t *bytes) {
    *bytes = input->last->end - input->last->start;
    return input->last->data + input->last->start;
}

wsp_status cli_input_read(void *user, void *buffer, size_t capacity, size_t *count) {
    cli_input *input = user;
    stage *last = input->last;
    wsp_status status = last->start == last->end ? fill(input, last) : WSP_OK;
    size_t ready = status ? 0 : last->end - last->start;
    *count = ready < capacity ? ready : capacity;
    memcpy(buffer, last->data + last->start, *count);
    last->start += *count;
    return status;
}
