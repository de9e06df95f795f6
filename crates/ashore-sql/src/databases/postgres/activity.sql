-- Whether the process $1, or else one that runs the SQL $2, is at work; who holds the lock that it waits for; whether
-- those are loads at work; and whether one of them waits for it in a commit.
SELECT a.state = 'active' AND a.wait_event_type IS DISTINCT FROM 'Client',
       CASE WHEN a.wait_event_type = 'Lock' THEN coalesce(holders.names, 'a prepared transaction') END,
       holders.are_rivals, holders.are_waiting
FROM pg_stat_activity a, LATERAL (
    SELECT string_agg(concat('process ', b.pid, ' (', concat_ws(', ', b.usename, nullif(b.application_name, ''), b.state), ')'), ', '),
           bool_and(b.application_name LIKE 'ashore%' AND b.state = 'active' AND b.wait_event_type IS DISTINCT FROM 'Client'),
           bool_or(b.wait_event IN ('transactionid', 'tuple', 'advisory') AND a.pid = ANY (pg_blocking_pids(b.pid)))
    FROM pg_stat_activity b WHERE b.pid = ANY (pg_blocking_pids(a.pid))
) holders(names, are_rivals, are_waiting)
WHERE a.pid::text = $1 OR ($1 = '' AND a.usename = session_user AND a.query <> '' AND starts_with($2, a.query))
ORDER BY 1 DESC
