wspool_test(inspect_tracking tracking.c INTERNAL LABELS core)
wspool_test(inspect_checked checked.c LABELS core)
wspool_test(inspect_shared shared.c INTERNAL LABELS core threads)
