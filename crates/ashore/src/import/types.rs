//! The portable type for a DataCoolie schema hint.

/// The database, or Spark, whose names of types a hint uses. DataCoolie 0.1 has one list of names for all of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Spark,
    Postgres,
    MySql,
    SqlServer,
    Oracle,
    Sqlite,
    Mixed,
}

impl Dialect {
    pub fn named(name: &str) -> Self {
        match &*name.to_lowercase().replace([' ', '_'], "") {
            "postgres" | "postgresql" => Self::Postgres,
            "mysql" | "mariadb" => Self::MySql,
            "mssql" | "sqlserver" => Self::SqlServer,
            "oracle" => Self::Oracle,
            "sqlite" => Self::Sqlite,
            _ => Self::Spark,
        }
    }
}

/// The names that mean the same wherever they are known.
const COMMON: [(&str, &str); 12] = [
    ("boolean", "boolean,bool,bit,logical"),
    ("smallint", "byte,byteint,tinyint,short,smallint,smallserial,int2,int16,year,uint8,tinyint unsigned"),
    ("integer", "int,integer,mediumint,serial,serial4,int4,int32,uint16,smallint unsigned"),
    (
        "bigint",
        "long,bigint,hugeint,bigserial,serial8,int8,int64,uint32,int unsigned,integer unsigned,mediumint unsigned",
    ),
    ("decimal(20,0)", "uint64,unsigned,bigint unsigned"),
    ("real", "float,real,float4,float32,binary_float"),
    ("double", "double,double precision,float8,float64,binary_double"),
    (
        "text",
        "string,str,utf8,text,ntext,tinytext,mediumtext,longtext,char,nchar,character,character varying,varchar,\
         nvarchar,varchar2,nvarchar2,clob,nclob,enum,set,xml,json,jsonb,citext,uuid,uniqueidentifier",
    ),
    ("binary", "binary,varbinary,bytes,bytea,blob,tinyblob,mediumblob,longblob,image,rowversion,raw,long raw,bfile"),
    ("date", "date,date32"),
    ("timestamp", "timestamp_ntz,datetime,datetime2,smalldatetime,timestamp without time zone"),
    (
        "timestamptz",
        "timestamp,timestamp_ltz,timestamp_tz,timestamptz,datetimeoffset,timestamp with time zone,local timestamp,\
         timestamp with local time zone",
    ),
];

/// `digits` are the hint's own precision and scale. `None` for a type without a counterpart.
pub fn portable(data_type: &str, digits: [Option<i32>; 2], dialect: Dialect) -> Option<String> {
    use Dialect::*;
    let lower = data_type.to_lowercase();
    let (start, rest) = lower.split_once('(').unwrap_or((&lower, ""));
    let (arguments, end) = rest.split_once(')').unwrap_or_default();
    let name = Vec::from_iter(start.split_whitespace().chain(end.split_whitespace())).join(" ");
    let mut arguments = arguments.split(',').map(|number| number.trim().parse::<i32>().ok());
    let [precision, scale] = digits.map(|own| own.or(arguments.next().flatten()));
    let float = |plain| match (precision, scale) {
        (Some(..=24), None) => "real",
        (Some(_), None) => "double",
        _ => plain,
    };
    let ty = match (name.trim_end_matches(" unsigned"), dialect) {
        ("money", _) if precision.is_none() => "decimal(19,4)",
        ("smallmoney", _) if precision.is_none() => "decimal(10,4)",
        ("decimal" | "dec" | "numeric" | "number" | "money" | "smallmoney", _) => {
            let scale = scale.unwrap_or(0);
            let decimal =
                |precision: i32| format!("decimal({},{})", precision.saturating_sub(scale.min(0)), scale.max(0));
            return Some(precision.map_or("numeric".to_owned(), decimal));
        }
        ("time" | "time without time zone", _) => "time",
        ("timestamp", Postgres | Oracle | Sqlite) | ("date", Oracle) => "timestamp",
        ("timestamp", SqlServer) => "binary",
        ("long", Oracle) => "text",
        ("tinyint" | "smallint" | "int" | "integer", Sqlite) => "bigint",
        ("float" | "real", Sqlite) => "double",
        ("float", MySql) => float("real"),
        ("float", SqlServer | Oracle) | ("real", MySql | Oracle) => float("double"),
        _ => COMMON.iter().find(|(_, names)| names.split(',').any(|own| own == name))?.0,
    };
    Some(ty.to_owned())
}
