"""Writes 500 transactions a second beside a following load: delay.py RESULT SOURCE TARGET LOAD..."""

import subprocess
import sys
from pathlib import Path

from contender import output

RATE, SECONDS = 500, 30
TRANSFER = """\\set id random(1, 100000)
begin;
update accounts set balance = balance + 1 where id = :id;
insert into history default values;
commit;
"""
DELAY = """select count(*), percentile_cont(0.99) within group
    (order by extract(epoch from pg_xact_commit_timestamp(xmin) - sent)) from history"""

result, source, target, *load = sys.argv[1:]
output(*load)
following = subprocess.Popen([*load, "--follow"])
pgbench = ["pgbench", "-n", "-c", "4", "-R", str(RATE), "-T", str(SECONDS), "-f", "-", source]
subprocess.run(pgbench, input=TRANSFER, text=True, check=True, stdout=subprocess.DEVNULL)
count = output("psql", source, "-XqAtc", "select count(*) from history").strip()
while (found := output("psql", target, "-XqAt", "-c", "\\! sleep 0.5", "-c", DELAY).split("|"))[0] != count:
    if following.poll() is not None:
        sys.exit("the load has ended")
following.terminate()
if following.wait() != 0 or int(count) < 0.95 * RATE * SECONDS:
    sys.exit(f"the load has failed, or the source has taken only {count} transactions")
Path(result).write_text(found[1])
