#ifndef CHILD_H
#define CHILD_H

#include "check.h"

#include <sys/wait.h>

static inline void check_exits_cleanly(pid_t child) {
    int status = -1;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

#endif
