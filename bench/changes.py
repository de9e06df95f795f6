"""Writes the rows of an upsert: changes.py ROWS CHANGES ORDER. Of six, one changes, one stays and one is new."""

import sys

import duckdb

database = duckdb.connect()
database.read_parquet(sys.argv[1]).to_view("rows")
database.sql(f"""
    from (
        select * replace (score + 1 as score) from rows where id % 6 = 0
        union all from rows where id % 6 = 1
        union all select * replace (id + (select count(*) from rows) as id) from rows where id % 6 = 2
    ) order by {sys.argv[3]}
""").to_parquet(sys.argv[2])
