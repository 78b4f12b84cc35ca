/* Other tools' traces. An importer only lists what its file says, in the file's order;
 * import_to_trace sorts that by time, picks a device and pairs frees with allocations. */
#ifndef CLI_IMPORT_H
#define CLI_IMPORT_H

#include "cli.h"

enum {
    IMPORT_MAX_DEVICES = 64
};

typedef struct {
    uint64_t time; /* in any unit; equal times keep the file's order */
    uint64_t address, bytes, stream;
    uint32_t name;          /* set by import_add */
    uint8_t kind;           /* a wsp_event_kind; a step belongs to every device */
    uint8_t device;         /* from import_device, or 0 in a file that names none */
    uint8_t alignment_log2; /* 0 for none */
} import_event;

/* Starts as all zero but for `source`. */
typedef struct {
    const char *source;
    bool pair_by_size; /* the file has no addresses */
    import_event *events;
    size_t event_count, event_capacity;
    char *names; /* one after another; an event holds an offset + 1, or 0 */
    size_t name_bytes, name_capacity;
    char devices[IMPORT_MAX_DEVICES][32];
    size_t device_count;
} import_log;

/* `name` is copied, or NULL. */
wsp_status import_add(import_log *log, import_event event, const char *name);
wsp_status import_device(import_log *log, const char *name, uint8_t *device);
wsp_status import_to_trace(import_log *log, const char *device, wsp_trace **out);
void import_log_destroy(import_log *log);

/* `array` with room for `needed` items, or NULL and `array` as it was. */
void *import_grow(void *array, size_t *capacity, size_t needed, size_t size);

/* Calls `read_row` for each row of a CSV file, with wsp_table_open's arguments. */
wsp_status import_rows(wsp_read_fn read, void *user, const char *source, const char *columns,
                       wsp_status (*read_row)(const wsp_table *table, void *state), void *state);

wsp_status import_rmm(cli_input *input, import_log *log);
wsp_status import_minimalloc(cli_input *input, import_log *log);
wsp_status import_profiler(cli_input *input, import_log *log);
wsp_status import_snapshot(cli_input *input, import_log *log);

#endif
