wspool_test(scratch test_scratch.c LABELS core)
