//! What expressions give, for a row of a CSV file.

use arrow_array::StringArray;
use ashore_core::value::infer::of_text;
use ashore_core::value::text::value_text;

use super::*;

/// Each column has the row's value, and then a neighbour, which must not change the result.
const ROW: &[(&str, &str, &str)] = &[
    ("n", "7", "1"),
    ("big", "9223372036854775807", "1"),
    ("price", "1.10", "2.12345"),
    ("long", "0.142857142857142857142857", "1"),
    ("code", "00420", "1"),
    ("name", " Ada Lovelace ", "x"),
    ("d", "2024-02-29", "2025-01-01"),
    ("end", "9999-12-31", "2025-01-01"),
    ("at", "2025-03-30T01:30:45.5", "2025-01-01 00:00"),
    ("z", "2025-01-01T23:30:00-05:00", "2025-01-01 00:00Z"),
    ("ok", "TRUE", "false"),
    ("f", "0.1", "2"),
    ("id", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a12"),
    ("user", "me", "you"),
    ("nothing", "", ""),
];

fn evaluate(sql: &str, rows: usize) -> Result<String, String> {
    let parsed = Parsed::new(sql).map_err(|error| error.message().to_owned())?;
    let column = |name: &Option<String>| {
        let clock = ("", "2026-01-02 03:04:05Z", "2026-01-02 03:04:05Z");
        let (name, own, other) = name.as_ref().map_or(clock, |name| *ROW.iter().find(|it| it.0 == name).unwrap());
        let ty = Some(match name {
            "f" => ColumnType::Double,
            "id" => ColumnType::Uuid,
            _ => of_text(own),
        })
        .filter(|_| !own.is_empty());
        (ty, Arc::new(StringArray::from_iter([own, other].map(|it| ty.map(|_| it)))).slice(0, rows))
    };
    let (types, texts): (Vec<_>, Vec<_>) =
        parsed.names.iter().map(column).map(|(ty, text)| (ty, Arc::new(text) as ArrayRef)).unzip();
    let expression = Expression::new(parsed, &types).map_err(|error| error.message().to_owned())?;
    let values = types
        .iter()
        .zip(&texts)
        .map(|(ty, text)| Some(convert::operand(text, &convert::bare(text), (*ty)?, true).unwrap()));
    let inputs = values
        .chain(texts.iter().chain(&texts).chain(&texts).cloned().map(Some))
        .zip(&expression.reads)
        .map(|(array, reads)| array.filter(|_| *reads));
    let result =
        expression.evaluate(rows, inputs.collect()).map_err(|Failure(row, why)| format!("row {row}: {why}"))?;
    let ty = expression.ty.map_or("none".to_owned(), |ty| ty.to_string());
    Ok(format!("{} {ty}", value_text(&result, 0).unwrap_or("NULL".to_owned())))
}

/// Each line is an expression, ` => `, and its value and type, or `!` and a part of its error.
fn expect(cases: &str) {
    let mut wrong = Vec::new();
    for (sql, expected) in cases.lines().filter_map(|line| line.trim().split_once(" => ")) {
        for found in [1, 2].map(|rows| evaluate(sql, rows)) {
            let is_right = match (&found, expected.strip_prefix('!')) {
                (Err(error), Some(part)) => error.contains(part),
                _ => found.as_deref() == Ok(expected),
            };
            if !is_right {
                wrong.push(format!("{sql}: {found:?}, and not {expected}"));
            }
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn numbers_stay_exact() {
    expect(
        "price * 3 => 3.3 numeric
        0.1 + 0.2 => 0.3 numeric
        long * 7 => 0.999999999999999999999999 numeric
        long + price => 1.242857142857142857142857 numeric
        n / 2 => 3.5 numeric
        -2 / 3 => -0.66666666666666666667 numeric
        price / long => 7.7 numeric
        n % 4 => 3 bigint
        round(price / 3, 2) => 0.37 numeric
        round(1.005, 2) => 1.01 numeric
        floor(n / 2) => 3 numeric
        abs(-price) => 1.1 numeric
        f * 3 => 0.30000000000000004 double
        f * price => 0.11000000000000001 double
        f = 0.1 => true boolean
        coalesce(f, 0.5) => 0.1 double
        sqrt(price * price) => 1.1 double
        coalesce(price, long) => 1.1 numeric
        case when n > 5 then long else price end => 0.142857142857142857142857 numeric
        greatest(price, 1.05, n / 10) => 1.1 numeric
        price in (1.1, 2) => true boolean
        price between 1 and 1.0999999999999999999999 => false boolean
        1e3 + n => 1007 bigint
        1.5e-3 * n => 0.0105 numeric
        f < 1e300 => true boolean
        1000000000000000000000000 + n => 1000000000000000000000007 numeric
        big + 1 => !row 0: Arithmetic overflow
        9223372036854775807 * 2 => !overflow
        n / (n - 7) => !divides by zero
        -(-big - 1) => !overflow
        n << 62 => !could wrap
        floor(big) - ceil(big) + trunc(big) => 9223372036854775807 bigint
        round(big, -1) => 9223372036854775810 numeric
        trunc(-long * 100, 21) + trunc(price) => -13.285714285714285714285 numeric
        trunc(big, -18) => 9000000000000000000 numeric
        ceil(long + big) => 9223372036854775808 numeric
        round(code) + mod(n, 4) * sign(-price) => 417 numeric
        price * (1 - n / 100) * (1 + n / 100) * (1 - n / 100) * (1 + n / 100) => 1.089246411 numeric
        cast('1e9' as numeric) * cast('2e8' as numeric) => 200000000000000000 numeric
        cast(20 as decimal(38,18)) * cast(10 as decimal(38,18)) => 200 numeric
        cast(9e19 as decimal(38,18)) + cast(9e19 as decimal(38,18)) => 180000000000000000000 numeric
        (1 / 3) * (1 / 3) * (-2 / 3) => -0.074074074074074074072962962962962962963 numeric
        big / long / -3 => -21521201419327810216.33335485453475266114 numeric
        big * 1.0 * big * big * big * big => !76 digits
        n <> 1 and 6 / (n - 1) = 1 => true boolean
        n = 7 or n = 1 or cast(name as bigint) > 0 => true boolean
        nothing > 1 and n = 0 => false boolean
        case when n > 1 then 6 / (n - 1) = 1 else false end => true boolean
        nothing * 2 => NULL none
        round(-nothing, 2) + year(nothing) => NULL none
        coalesce(abs(nothing), price) => 1.1 numeric
        (n = 7 and 6 / (n - 1) = 1) or (n = 8 and 6 / (n - 1) = 1) => true boolean
        cast(nothing / 2 as real) => NULL real",
    );
}

#[test]
fn a_cast_never_rounds() {
    expect(
        "cast(1.005 as decimal(10,2)) => !it would be rounded
        cast(long as decimal(10,2)) => !it would be rounded
        cast(round(long, 2) as decimal(10,2)) => 0.14 decimal(10,2)
        price::int => !it would be rounded
        cast(f * 3 as decimal(10,2)) => !it would be rounded
        cast('1.005' as decimal(10,2)) => !it would be rounded
        cast(big as integer) => !out of range
        cast(big as double) => !it would be rounded
        cast(1 / 3 as double) => 0.3333333333333333 double
        cast(name as varchar(3)) => !too long
        cast(code as bigint) => 420 bigint
        cast(code as numeric) => 420 numeric
        try_cast(name as bigint) => NULL bigint
        try_cast(price as decimal(3,1)) => 1.1 decimal(3,1)
        cast(ok as integer) => 1 integer
        cast(\"at\" as timestamp(0)) => !would be rounded
        cast('A0EEBC999C0B4EF8BB6D6BB9BD380A11' as uuid) => a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11 uuid
        arrow_cast(price, 'Int64') => !there is no function
        cast(n as inet) => !cannot cast",
    );
}

#[test]
fn text_keeps_its_spelling() {
    expect(
        "price || '' => 1.10 text
        concat(n, '-', price, nothing, '-', price * 2) => 7-1.10-2.2 text
        concat_ws('|', ok, d) => TRUE|2024-02-29 text
        cast(price as text) => 1.10 text
        md5(n) => 8f14e45fceea167a5a36dedd4bea2543 text
        len('größe') => 5 integer
        add_months(date '2025-03-31', -1) => 2025-02-28 date
        left(sha2(n, 256), 8) => 7902699b text
        left(encode(sha256('7'), 'hex'), 8) => 7902699b text
        upper(trim(name)) => ADA LOVELACE text
        substring(name from 2 for 3) => Ada text
        split_part(trim(name), ' ', 2) => Lovelace text
        regexp_replace(name, '[^A-Z]', '', 'g') => AL text
        length(big) => 19 integer
        lpad(n, 3, '0') => 007 text
        position('L' in name) => 6 integer
        n like '7%' => true boolean
        n = '007' => false boolean
        n = '7' => true boolean
        n <> 'n/a' => true boolean
        code = 420 => true boolean
        code + 1 => 421 numeric
        name > 5 => !is not a number
        coalesce(n, 'none') => 7 text
        coalesce(code, 0) => 00420 text
        if(ok, 'y', 'n') => y text
        ifnull(nothing, n) => 7 bigint
        id = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11' => true boolean
        n in ('7', 8) and d in ('2024-02-29', '2025-01-01') and price between 1 and '2' => true boolean
        name ~ 'Ada' and starts_with(name, ' A') and name ilike '%ADA%' => true boolean
        power(n, 2) + log(10, 100) => 51.0 double
        name similar to 'A%' => !not known
        user || 'x' => mex text
        upper(nothing) => NULL none",
    );
}

#[test]
fn times_are_in_utc_and_reach_the_year_9999() {
    expect(
        "year(d) * 10000 + month(d) * 100 + day(d) => 20240229 bigint
        concat(quarter(d), week(d), dayofweek(d), dayofyear(d)) => 19560 text
        concat(hour(\"at\"), minute(\"at\"), second(\"at\")) => 13045 text
        extract(year from \"end\") => 9999 integer
        date(z) => 2025-01-02 date
        cast(\"at\" as date) => 2025-03-30 date
        cast(\"at\" as time) => 01:30:45.500000 time
        cast('1969-12-31 23:00' as date) => 1969-12-31 date
        date_trunc('month', \"at\") => 2025-03-01 00:00:00 timestamp
        date_trunc('day', \"end\") => 9999-12-31 00:00:00 timestamp
        date_trunc('month', \"end\") => 9999-12-01 00:00:00 timestamp
        \"end\" > \"at\" and z < '9999-12-31' and d = '2024-02-29' and d < '2024-02-29 01:00' => true boolean
        coalesce(\"end\", \"at\") => 9999-12-31 00:00:00 timestamp
        date_trunc('quarter', d) => 2024-01-01 00:00:00 timestamp
        date_trunc('WEEK', z) => 2024-12-30 00:00:00+00:00 timestamptz
        d + interval '1 year' => 2025-02-28 date
        \"at\" - interval '90 minutes' => 2025-03-30 00:00:45.500000 timestamp
        date_add(d, n) => 2024-03-07 date
        d - 1 => 2024-02-28 date
        datediff(\"at\", d) => 395 bigint
        date_format(d, 'yyyy-MM') => 2024-02 text
        to_char(z, 'YYYY/MM/DD HH24:MI') => 2025/01/02 04:30 text
        date_format(\"at\", '%G-W%V') => 2025-W13 text
        to_date('31/01/2025', 'dd/MM/yyyy') => 2025-01-31 date
        to_date(20250131, '%Y%m%d') => 2025-01-31 date
        to_timestamp('2025-01-31 10:00') => 2025-01-31 10:00:00 timestamp
        z at time zone 'Asia/Tokyo' => 2025-01-02 13:30:00 timestamp
        \"at\" at time zone 'Europe/Stockholm' => 2025-03-30 00:30:45.500000+00:00 timestamptz
        \"at\" at time zone 'Europe/London' => !skip that time
        d + interval '2 hours' => 2024-02-29 02:00:00 timestamp
        last_day(\"at\") => 2025-03-31 date
        from_unixtime(1500 / 1000) => 1970-01-01 00:00:01.500000 timestamp
        d > 20240101 => !meets a number
        coalesce(z, 0) => !meets a number
        try_cast(\"at\" as time) => 01:30:45.500000 time
        nothing + interval '1 day' => NULL none
        date_bin(interval '15 minutes', \"at\") => 2025-03-30 01:30:00 timestamp
        make_date(2025, n, 1) => 2025-07-01 date
        now() => 2026-01-02 03:04:05+00:00 timestamptz
        current_date => 2026-01-02 date
        d < date '2025-01-01' => true boolean
        \"at\" - \"at\" => !which no column has",
    );
}

#[test]
fn mistakes_are_named() {
    expect(
        "uper(name) => !there is no function
        n + => !not a SQL expression
        n n => !goes on with
        sum(n) => !one row
        (select 1) => !one row
        year(d, 1) => !takes 1 argument
        $1 => !no parameters
        date_format(d, 'yyyy-mm-dd') => !mm is the minute
        d * 2 => !date * bigint",
    );
    assert!(Parsed::new(&vec!["n"; 9000].join("+")).unwrap_err().message().contains("levels deep"));
    assert!(Parsed::new(&"(".repeat(9000)).is_err());
    assert_eq!(evaluate(&vec!["n"; 250].join("+"), 1).unwrap(), "1750 bigint");
    assert_eq!(evaluate("7 / (n - 1)", 2).unwrap_err().split(':').next(), Some("row 1"));
}
