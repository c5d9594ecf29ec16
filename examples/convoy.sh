#!/usr/bin/env bash
# Reads from PostgreSQL for three seconds, with a lock convoy in the middle. PGHOST names the server.
pgbench -n -S -c 4 -R 1000 -T 3 >/dev/null &
sleep 1.5
# This transaction's lock blocks no reader. But the `alter table` waits for it, and readers wait behind that.
psql -qc 'begin; select from pgbench_accounts limit 0; select pg_sleep(0.5); commit' >/dev/null &
sleep 0.2
psql -qc 'alter table pgbench_accounts add note text'
wait
