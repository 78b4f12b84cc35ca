wspool_test(shared shared.c fixture.c LABELS core threads)
