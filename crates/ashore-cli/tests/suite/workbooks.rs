//! Workbooks, as other libraries write them.

use ashore_conformance::World;
use rust_xlsxwriter::{ExcelDateTime, Format, Formula, Workbook};

use crate::Cases;
use crate::subjects::python;

pub fn all() -> Cases {
    cases![cells_keep_their_types_wherever_the_table_is, a_sheet_is_chosen_and_a_bad_cell_is_named,]
}

/// These do not turn on the destination.
pub fn once() -> Cases {
    cases![
        each_kind_of_workbook_gives_one_table,
        a_pattern_takes_several_sheets,
        a_new_sheet_in_front_is_not_taken_for_the_old_one,
        zip_headers_may_differ_in_their_times,
    ]
}

fn workbook(world: &World, fill: impl FnOnce(&mut rust_xlsxwriter::Worksheet)) {
    let mut book = Workbook::new();
    book.add_worksheet().set_name("Notes").unwrap().write_column(0, 0, ["Read me", "first"]).unwrap();
    fill(book.add_worksheet().set_name("Data").unwrap());
    book.add_worksheet()
        .set_name("Other")
        .unwrap()
        .write_row(0, 0, ["x", "y"])
        .unwrap()
        .write_row(1, 0, [1, 2])
        .unwrap();
    book.save(world.path("in/a.xlsx")).unwrap();
}

fn cells_keep_their_types_wherever_the_table_is(world: &World) {
    workbook(world, |sheet| {
        let (format, at) =
            (Format::new().set_num_format("dd/mm/yyyy hh:mm"), |text| ExcelDateTime::parse_from_str(text).unwrap());
        sheet.write(0, 1, "Stock list").unwrap().write_row(2, 1, ["Code", "Name", "Price", "At", "Day", "OK"]).unwrap();
        sheet.write_row(3, 1, ["11120", "a \"b\",\nc"]).unwrap().write(3, 3, 1.234).unwrap();
        sheet.write_with_format(3, 4, at("2025-04-03 09:30:00.5"), &format).unwrap();
        sheet.write_with_format(3, 5, at("2025-04-03"), &format).unwrap().write(3, 6, true).unwrap();
        sheet.write(5, 1, "11121").unwrap().write(5, 3, Formula::new("=NA()").set_result("#N/A")).unwrap();
        sheet.write(5, 5, "13/04/2025").unwrap();
        sheet
            .write(6, 1, "11122")
            .unwrap()
            .write(6, 3, Formula::new("=0.1+0.2").set_result("0.30000000000000004"))
            .unwrap();
    });
    world.write("in/~$a.xlsx", "a lock");
    world.target("");
    world.run("run").changed([3, 0, 0]).said(&[
        "the sheet \"Data\" is read",
        "line 3 is taken",
        "\"#N/A\" is read as NULL",
    ]);
    world.expect_query(
        "SELECT code, name, price, substr(CAST(at AS text), 1, 21), day, CASE WHEN ok THEN 1 END FROM {t}",
        &[
            "11120|a \"b\",\nc|1.234|2025-04-03 09:30:00.5|2025-04-03|1",
            "11121|NULL|NULL|NULL|2025-04-13|NULL",
            "11122|NULL|0.30000000000000004|NULL|NULL|NULL",
        ],
    );
    assert_eq!(
        (&world.columns()[..3], world.columns().len()),
        (&["code text", "name text", "price numeric"].map(String::from)[..], 6)
    );
    world.run("run").skipped();
}

fn a_sheet_is_chosen_and_a_bad_cell_is_named(world: &World) {
    workbook(world, |sheet| {
        sheet.write_row(0, 0, ["x", "y"]).unwrap().write(1, 0, 3).unwrap().write(1, 1, 1.234).unwrap();
        sheet.write_row(3, 0, ["two\nlines", "5"]).unwrap().write(4, 0, 4).unwrap().write(4, 1, "1.234,5").unwrap();
    });
    world.run("load in URL --table s.t --sheet Nope").failed(&["no sheet \"Nope\"", "Notes, Data, Other"]);
    world.run("load in URL --table s.t --sheet 3").changed([1, 0, 0]);
    world.run("load - URL --table s.t --sheet data <in/a.xlsx").failed(&["line 4, column \"x\""]);
    world.run("load - URL --table s.t --decimal-comma --on-bad-row reject <in/a.xlsx").changed([2, 0, 0]);
    world.expect(&["1|2", "3|1.234", "4|1234.5"]);
    world.expect_query("SELECT line, raw FROM {t__rejects}", &["4|\"two\nlines\",\"5\""]);
    let bytes = std::fs::read(world.path("in/a.xlsx")).unwrap();
    world.write("b.xlsx", &bytes[..bytes.len() - 30]);
    world.run("load b.xlsx URL --table s.t").failed(&["cannot read b.xlsx as zip"]);
}

/// Writes one table as xls, ods and xlsb, with a label that is merged downwards. No library writes xlsb.
const OTHER_KINDS: &str = r#"
import datetime, struct, xlwt, zipfile
from odf import opendocument, table, text

book = xlwt.Workbook()
sheet = book.add_sheet('Data')
for column, name in enumerate(['Region', 'N', 'Day']): sheet.write(0, column, name)
sheet.write_merge(1, 2, 0, 0, 'Nörd')
for row, n in [(1, 1.5), (2, 2)]:
    sheet.write(row, 1, n)
    sheet.write(row, 2, datetime.date(2025, 1, row), xlwt.easyxf(num_format_str='dd/mm/yyyy'))
book.save('a.xls')

def string(value, **more):
    cell = table.TableCell(valuetype='string', **more)
    cell.addElement(text.P(text=value))
    return cell
values = lambda n, day: [table.TableCell(valuetype='float', value=n), table.TableCell(valuetype='date', datevalue=day)]
book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name='Data')
for cells in [map(string, ['Region', 'N', 'Day']), [string('Nörd', numberrowsspanned=2), *values(1.5, '2025-01-01')],
              [table.CoveredTableCell(), *values(2, '2025-01-02')]]:
    row = table.TableRow()
    for cell in cells: row.addElement(cell)
    sheet.addElement(row)
book.spreadsheet.addElement(sheet)
book.save('a.ods')

def record(kind, body=b''):
    return (bytes([kind]) if kind < 128 else bytes([kind % 128 + 128, kind // 128])) + bytes([len(body)]) + body
wide = lambda value: struct.pack('<I', len(value)) + value.encode('utf-16-le')
cells = b''
for row, own in enumerate([['Region', 'N', 'Day'], ['Nörd', 1.5, '2025-01-01'], [None, 2, '2025-01-02']]):
    cells += record(0, struct.pack('<I', row) + bytes(13))
    for column, value in enumerate(own):
        at = struct.pack('<II', column, 0)
        if value: cells += record(6, at + wide(value)) if isinstance(value, str) else record(5, at + struct.pack('<d', value))
merged = record(177, struct.pack('<I', 1)) + record(176, struct.pack('<4I', 1, 2, 0, 0)) + record(178)
link = lambda kind, target: ('<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships"><Relationship Id="rId1" '
    f'Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}" Target="{target}"/></Relationships>')
with zipfile.ZipFile('a.xlsb', 'w') as book:
    book.writestr('_rels/.rels', link('officeDocument', 'xl/workbook.bin'))
    book.writestr('xl/_rels/workbook.bin.rels', link('worksheet', 'worksheets/sheet1.bin'))
    sheets = record(143) + record(156, struct.pack('<II', 0, 1) + wide('rId1') + wide('Data')) + record(144)
    book.writestr('xl/workbook.bin', record(131) + sheets + record(157, bytes(26)) + record(132))
    data = record(148, struct.pack('<4I', 0, 2, 0, 2)) + record(145) + cells + record(146)
    book.writestr('xl/worksheets/sheet1.bin', record(129) + data + merged + record(130))
"#;

fn each_kind_of_workbook_gives_one_table(world: &World) {
    python(world, OTHER_KINDS);
    let mut book = Workbook::new();
    let sheet = book.add_worksheet().write_row(0, 0, ["Region", "N", "Day"]).unwrap();
    // Its third row has nothing of its own.
    sheet.merge_range(1, 0, 3, 0, "Nörd", &Format::new()).unwrap().write_column(1, 1, [1.5, 2.0]).unwrap();
    sheet.write_column(1, 2, ["2025-01-01", "2025-01-02"]).unwrap();
    book.save(world.path("a.xlsx")).unwrap();
    world.write("text.xls", "Region\tN\tDay\nNörd\t1.5\t2025-01-01\nNörd\t2\t2025-01-02\n");
    for source in ["a.xlsx", "a.xls", "a.ods", "a.xlsb", "- <a.ods", "- <a.xls", "text.xls"] {
        world.run(&format!("load --table s.t --recreate {source} URL")).succeeded();
        world.expect(&["Nörd|1.5|2025-01-01", "Nörd|2|2025-01-02"]);
    }
}

/// A workbook whose sheets each have a row with this id.
fn sheets(world: &World, file: &str, sheets: &[(&str, u32)]) {
    let mut book = Workbook::new();
    for (name, id) in sheets {
        let sheet = book.add_worksheet().set_name(*name).unwrap().set_hidden(name.contains("hidden"));
        sheet.write_row(0, 0, ["id", "day"]).unwrap().write(1, 0, *id).unwrap().write(1, 1, "2025-01-01").unwrap();
    }
    book.save(world.path(file)).unwrap();
}

fn a_pattern_takes_several_sheets(world: &World) {
    sheets(world, "in/a.xlsx", &[("Q1", 1), ("Other", 9), ("q2", 2), ("Q hidden", 8)]);
    let model = "source: {read_options: {sheet: 'Q*'}}, transform: {file_columns: true}";
    let windows = "windows: {column: day, every: 1 day, begin: 2025-01-01, end: 2025-01-02}";
    world.models(&format!("t: {{{model}}}, u: {{{model}, {windows}}}"));
    world.run("run").succeeded().said(&["\"Q hidden\""]);
    for table in ["{t}", "{u}"] {
        world.expect_query(&format!("SELECT id, __sheet, __file_name FROM {table}"), &["1|Q1|a.xlsx", "2|q2|a.xlsx"]);
    }
    world.run("run").skipped();
    world.run("load in URL --table s.v --sheet * --type day=bigint").failed(&["in/a.xlsx[Q1], line 2"]);
    world.run("load in URL --table s.v --sheet Z*").failed(&["no sheet \"Z*\""]);
}

fn a_new_sheet_in_front_is_not_taken_for_the_old_one(world: &World) {
    let run = |flags: &str| world.run(&format!("load in URL --table s.t {flags}"));
    sheets(world, "in/1.xlsx", &[("Data", 1)]);
    run("").succeeded();
    sheets(world, "in/2.xlsx", &[("Summary", 9), ("Data", 2)]);
    run("").failed(&["in/2.xlsx", "\"Summary\"", "\"Data\"", "--sheet"]);
    world.run("load in URL --table s.u").failed(&["--sheet"]);
    run("--sheet Data").succeeded();
    world.expect_ids("1 2");
    world.run("load in/1.xlsx URL --table s.w").succeeded();
    world.run("load in URL --table s.w --sheet 1 --keep-state").changed([1, 0, 0]);

    // A workbook with one sheet leaves no doubt, whatever its name.
    world.write("months/.keep", "");
    for (id, name) in [(1, "Jan"), (2, "Feb")] {
        sheets(world, &format!("months/{id}.xlsx"), &[(name, id)]);
        world.run("load months URL --table s.v").changed([1, 0, 0]);
    }
}

fn zip_headers_may_differ_in_their_times(world: &World) {
    sheets(world, "a.xlsx", &[("Data", 1)]);
    let mut bytes = std::fs::read(world.path("a.xlsx")).unwrap();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(b"PK\x03\x04") {
            bytes[at + 10] ^= 1;
        }
    }
    world.write("a.xlsx", bytes);
    world.run("load a.xlsx URL --table s.t").succeeded();
    world.expect_ids("1");
}
