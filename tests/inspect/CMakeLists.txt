wspool_test(inspect_tracking tracking.c INTERNAL LABELS core)
wspool_test(inspect_checked checked.c LABELS core)
