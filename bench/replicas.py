"""The workloads that read the log of Postgres."""

from contender import Bench, Contender, output, script
from on_postgres import EMPTY, TARGET, Postgres

APP = Postgres("postgres", "ASHORE_TEST_PUBLISHER_URL")
KEYED = [EMPTY, "alter table t add primary key (id)"]
# Each transaction has five updates, three inserts and two deletes, all over the table.
CHANGES = """do $$ declare spot bigint; begin for n in 0 .. {transactions} - 1 loop
    spot := n::bigint * 7919 % {transactions} * {step};
    update t set score = score + 1, status = 'changed' where id between spot + 1 and spot + 5;
    insert into t select id + {rows}, customer_id, quantity, ordered_at, ship_date, amount, score, is_gift, status, note
        from t where id between spot + 6 and spot + 8;
    delete from t where id between spot + 9 and spot + 10;
    commit; end loop; end $$"""


def wait_until(condition: str) -> str:
    return f"do $$ begin while not ({condition}) loop perform pg_sleep(0.01); end loop; end $$"


def start_over(*fill: str) -> None:
    TARGET.sql("set client_min_messages = warning", "drop subscription if exists s")
    APP.sql("select pg_drop_replication_slot(slot_name) from pg_replication_slots")
    for name in APP.sql("select pubname from pg_publication").split():
        APP.sql(f"drop publication {name}")
    APP.reset(*fill)()
    TARGET.reset()()


def load(bench: Bench) -> list[str]:
    return [bench.ashore, "load", APP.url, TARGET.url, "--source-table", "public.*", "--changes", "--quiet"]


def changes(bench: Bench) -> list[Contender]:
    """A quarter as many changes as the table has rows, after a first copy."""
    transactions = bench.rows // 40
    fill = [EMPTY, f"\\copy t from '{bench.folder}/rows.bin' binary", KEYED[1], "vacuum analyze t"]

    def change() -> None:
        work = CHANGES.format(transactions=transactions, step=bench.rows // transactions, rows=bench.rows)
        APP.sql("set synchronous_commit = off", work, "insert into t (id) values (-1)", "checkpoint")
        TARGET.sql("vacuum analyze t", "checkpoint")

    def subscribe() -> None:
        start_over(*fill, "create publication p for table t")
        subscription = f"create subscription s connection '{APP.url}' publication p"
        TARGET.sql("set client_min_messages = warning", *KEYED, subscription)
        TARGET.sql(wait_until("select bool_and(srsubstate = 'r') from pg_subscription_rel"))
        TARGET.sql("alter subscription s disable")
        APP.sql(wait_until("select not bool_or(active) from pg_replication_slots"))
        change()

    def copy() -> None:
        start_over(*fill)
        output(*load(bench))
        TARGET.sql("alter table t set (autovacuum_enabled = off)")
        change()

    catch_up = TARGET.psql("alter subscription s enable", wait_until("exists (select from t where id = -1)"))
    floor = Contender("A logical subscription of Postgres", catch_up, subscribe, TARGET.checksum)
    name = f"{transactions * 10:,} changes in {transactions:,} transactions"
    return [floor, Contender(name, load(bench), copy, TARGET.checksum, floor, 1.0, limit_mib=200)]


def follow(bench: Bench) -> list[Contender]:
    """Its seconds are the delay within which 99% of the transactions arrive."""
    tables = [
        "create table accounts as select id, 0 as balance from generate_series(1, 100000) id",
        "alter table accounts add primary key (id)",
        "create table history (id bigserial primary key, sent timestamptz default clock_timestamp())",
    ]

    def checksum() -> str:
        totals = "select (select sum(balance) from accounts), count(*) from history"
        return str(TARGET.sql(totals) == APP.sql(totals))

    clock = bench.folder / "seconds"
    command = script("delay", clock, APP.url, TARGET.url, *load(bench))
    name = "The 99th percentile of the delay under `--follow`, at 500 transactions a second"
    return [Contender(name, command, lambda: start_over(*tables), checksum, expected="True", clock=clock, target=2)]
