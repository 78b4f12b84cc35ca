#!/bin/sh
# sanitizers.sh REPORT COMMAND...: COMMAND runs mistake.c under a sanitizer. Each mistake must
# print REPORT and point at the line that made it, and a correct run must be clean.
set -u
report=$1
shift
failed=0
for interface in pool plan shared; do
    for mistake in none overrun use-after-free; do
        if output=$("$@" $interface $mistake 2>&1); then
            [ $mistake = none ]
        else
            [ $mistake != none ] && echo "$output" | grep -A4 "$report" | grep -q run_step
        fi || { printf 'FAIL %s %s\n%s\n' $interface $mistake "$output"; failed=1; }
    done
done
exit $failed
