/* Small tensor programs, as lists of calls that a test can alter. */
#ifndef PROGRAMS_H
#define PROGRAMS_H

#include "shadow.h"

typedef struct {
    size_t id;
    size_t bytes; /* 0: a free */
} call;

typedef struct {
    call calls[1024];
    size_t count;
} program;

/* Layers that keep an activation each, and then a backward pass if `training`. */
program network(size_t layers, size_t unit_bytes, bool training);

void run_step(shadow *model, const program *step, bool marked);
void run_steps(shadow *model, const program *step, size_t count, bool marked);

/* Runs steps, and requires that a plan serves them all with no device call. */
void check_planned(shadow *model, const program *step, size_t count, bool marked);

#endif
