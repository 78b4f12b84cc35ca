wspool_test(shared shared.c fixture.c LABELS core threads)
wspool_test(streams streams.c graphs.c fixture.c LABELS core threads)
wspool_test(shared_process process.c fixture.c LABELS threads)
