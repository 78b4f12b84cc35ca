/* One suite (conformance.c) runs over every pair of a device and an interface. */
#ifndef CONFORMANCE_H
#define CONFORMANCE_H

#include "check.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A device, and a way to use its memory that does not go through the library. */
typedef struct subject subject;
struct subject {
    const char *label;
    const char *name;     /* for wsp_device_open */
    size_t granule_bytes; /* at least */
    size_t padding_bytes;

    wsp_device *(*open)(const subject *self); /* NULL if this machine lacks it */
    void (*closed)(const subject *self);      /* optional: checks that nothing is left */
    size_t (*calls)(const subject *self);     /* optional: how many the driver has seen */

    /* Both act on the default stream, and `fill` may only queue its work. */
    void (*fill)(const subject *self, wsp_device *device, void *ptr, size_t bytes, uint8_t value);
    bool (*holds)(const subject *self, wsp_device *device, void *ptr, size_t bytes, uint8_t value);
    bool has_no_bytes; /* then `holds` checks only that the range is the device's */

    const void *detail;
};

extern const subject subjects[];
extern const size_t subject_count;

typedef enum {
    ANY_ORDER,
    LAST_IN_FIRST_OUT,
    ONE_AT_A_TIME
} free_order;

/* An interface over a device. Only `alloc`, `free`, `stats` and `close` are always there. */
typedef struct {
    const char *label;
    free_order order;
    wsp_status wrong_pointer; /* what `free` says of one; WSP_OK if it takes no pointer */
    void *(*open)(wsp_device *(*open_device)(void), wsp_device **device);
    wsp_status (*close)(void *self);
    void *(*alloc)(void *self, size_t bytes);
    wsp_status (*free)(void *self, void *ptr);
    wsp_stats (*stats)(void *self); /* of the pool underneath */
    void *(*alloc_with)(void *self, size_t bytes, size_t alignment, uint32_t flags);
    bool aligns, zeroes; /* which of those two `alloc_with` takes */
    void *(*resize)(void *self, void *ptr, size_t bytes);
    wsp_status (*trim)(void *self);
    wsp_status (*set_limit)(void *self, size_t bytes);
} interface;

extern const interface interfaces[];
extern const size_t interface_count;

/* The cl_mem behind a buffer of the tensor interface on OpenCL; NULL for any other buffer. */
void *tensor_region(const void *ptr, size_t *offset);

#ifdef __cplusplus
}
#endif
#endif
