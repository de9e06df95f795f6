//! Compressed files, Avro and Arrow's extension types, as Python's libraries write them.

use ashore_conformance::World;

use crate::Cases;
use crate::subjects::python;

pub fn all() -> Cases {
    cases![
        bzip2_and_xz_are_read_whole_or_not_at_all,
        avro_keeps_its_types_and_is_never_read_in_part,
        extension_types_give_their_meaning,
    ]
}

fn bzip2_and_xz_are_read_whole_or_not_at_all(world: &World) {
    python(
        world,
        "import bz2, lzma
for module, end in [(bz2, 'bz2'), (lzma, 'xz')]:
    whole = module.compress(f'id,v\\n1,{end}\\n'.encode()) + module.compress(f'2,{end}\\n'.encode())
    open(f'in/a.csv.{end}', 'wb').write(whole)
    open(f'cut.csv.{end}', 'wb').write(whole[:-6])",
    );
    world.run("load in URL --table s.t").succeeded();
    world.expect(&["1|bz2", "2|bz2", "1|xz", "2|xz"]);
    world.run("load cut.csv.bz2 URL --table s.u").failed(&["as bzip2"]);
    world.run("load cut.csv.xz URL --table s.u").failed(&["as xz"]);
}

fn avro_keeps_its_types_and_is_never_read_in_part(world: &World) {
    python(
        world,
        "import datetime as dt, decimal, fastavro, uuid
logical = lambda base, name, **more: {'type': base, 'logicalType': name, **more}
types = {
    'id': 'long', 'v': ['null', 'string'], 'price': logical('bytes', 'decimal', precision=9, scale=2),
    'day': logical('int', 'date'), 'at': logical('long', 'timestamp-micros'), 'u': logical('string', 'uuid'),
    'size': {'type': 'enum', 'name': 'Size', 'symbols': ['S', 'L']}, 'tags': {'type': 'array', 'items': 'int'},
}
schema = {'type': 'record', 'name': 'Row', 'fields': [{'name': n, 'type': t} for n, t in types.items()]}
row = {'price': decimal.Decimal('-12.25'), 'day': dt.date(1969, 12, 31), 'u': uuid.UUID(int=7), 'size': 'L', 'tags': [1, 2],
       'at': dt.datetime(2025, 1, 31, 9, 30, 0, 5, dt.timezone.utc)}
for codec in ['null', 'deflate', 'bzip2', 'xz']:
    with open(f'{codec}.avro', 'wb') as file:
        fastavro.writer(file, schema, ({'id': id, 'v': 'ö' if id else None, **row} for id in range(5000)), codec=codec)
open('cut.avro', 'wb').write(open('null.avro', 'rb').read()[:-100])",
    );
    for source in ["null.avro", "deflate.avro", "bzip2.avro", "- <xz.avro"] {
        world.run(&format!("load --table s.t --recreate {source} URL")).succeeded();
        world.expect_query("SELECT count(*) FROM {t}", &["5000"]);
        let rest = "-12.25|1969-12-31|2025-01-31 09:30:00.000005+00:00|00000000-0000-0000-0000-000000000007|L|[1, 2]";
        world.expect_query(
            "SELECT * FROM {t} WHERE id IN (0, 4999)",
            &[&format!("0|NULL|{rest}"), &format!("4999|ö|{rest}")],
        );
    }
    world.run("load cut.avro URL --table s.u").failed(&["cannot read cut.avro as Avro", "cut short"]);
}

fn extension_types_give_their_meaning(world: &World) {
    python(
        world,
        "import pyarrow as pa, pyarrow.parquet as pq
def marked(name, metadata):
    return pa.field('v', pa.int64(), metadata={'ARROW:extension:name': name, 'ARROW:extension:metadata': metadata})
month = marked('pandas.period', '{\"freq\": \"M\"}')
tensor = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int8(), [2, 2]), pa.array([[1, 2, 3, 4]], pa.list_(pa.int8(), 4)))
table = pa.table([[648]], pa.schema([month])).append_column('inner', pa.array([{'v': 648}], pa.struct([month])))
table = table.append_column('ok', pa.array([2], pa.bool8())).append_column('tensor', tensor)
pq.write_table(table, 'a.parquet')
pq.write_table(pa.table([[648]], pa.schema([marked('acme.ticks', '')])), 'b.parquet')",
    );
    world.run("load a.parquet URL --table s.t").succeeded();
    world.expect_query(
        "SELECT v, \"inner\", CAST(ok AS text), tensor FROM {t}",
        &["2024-01-01|{\"v\": \"2024-01-01\"}|1|[[1, 2], [3, 4]]"],
    );
    world.run("load b.parquet URL --table s.u").failed(&["column \"v\"", "acme.ticks"]);
}
