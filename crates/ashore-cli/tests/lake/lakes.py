"""Lakes as `deltalake`, `pyiceberg` and `pyarrow` see them, without any of ashore's code."""

import json
import os
import re
from urllib.parse import parse_qs, urlsplit

import boto3
import deltalake
import pyarrow as pa
import pyarrow.dataset
from pyarrow import fs
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable
from sqlalchemy.exc import OperationalError


def level(name):
    return re.sub(r"[^\w-]", lambda odd: "".join(f"@{byte:02x}" for byte in odd[0].encode()), name)


def name_of(folder):
    return re.sub(r"(@[0-9a-f]{2})+", lambda odd: bytes.fromhex(odd[0].replace("@", "")).decode(), folder)


def s3():
    return fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region=os.environ["AWS_REGION"],
    )


def azure():
    authority = urlsplit(os.environ["AZURE_STORAGE_ENDPOINT"]).netloc
    return fs.AzureFileSystem(
        os.environ["AZURE_STORAGE_ACCOUNT_NAME"],
        account_key=os.environ["AZURE_STORAGE_ACCOUNT_KEY"],
        blob_storage_authority=authority,
        dfs_storage_authority=authority,
        blob_storage_scheme="http",
        dfs_storage_scheme="http",
    )


class Lake:
    """A table is named by a pair, its schema and its own name."""

    def __init__(self, url):
        self.format, _, rest = url.partition(":")
        self.base, _, query = rest.partition("?")
        self.parameters = {key: values[0] for key, values in parse_qs(query).items()}
        self.scheme, _, self.root = self.base.rpartition("://")
        self.fs = {"s3": s3, "az": azure, "": fs.LocalFileSystem}[self.scheme]()

    def folder(self, table):
        return "/".join(map(level, table))

    def url(self, table):
        return f"{self.base}/{self.folder(table)}"

    def files(self, folder=""):
        """The paths of all files below a folder, from the base."""
        found = self.fs.get_file_info(fs.FileSelector(f"{self.root}/{folder}", allow_not_found=True, recursive=True))
        return sorted(info.path[len(self.root) + 1 :] for info in found if info.is_file)

    def text(self, path):
        with self.fs.open_input_stream(f"{self.root}/{path}") as file:
            return file.read().decode()

    def write(self, path, text):
        with self.fs.open_output_stream(f"{self.root}/{path}") as file:
            file.write(text.encode())

    def marked(self, pattern):
        """The tables that have a file whose path in their folder matches."""
        found = (re.fullmatch(rf"([^/]+)/([^/]+)/{pattern}", path) for path in self.files())
        return sorted({(name_of(match[1]), name_of(match[2])) for match in found if match})

    def read(self, table):
        return self.scan(self.open(table))

    def drop(self, table):
        self.fs.delete_dir(f"{self.root}/{self.folder(table)}")

    def ledger_file(self, table):
        return f"{self.folder(table)}/_ashore/state-{self.ledger_number(table)}.json"


class Delta(Lake):
    def tables(self):
        return self.marked(r"_delta_log/\d+\..*")

    def open(self, table):
        return deltalake.DeltaTable(self.url(table))

    def scan(self, version):
        """Only the query engine of `deltalake` knows deletion vectors and column mapping."""
        protocol = version.protocol()
        if protocol.min_reader_version != 2 and not {"deletionVectors", "columnMapping"} & {
            *(protocol.reader_features or [])
        }:
            return version.to_pyarrow_table()
        rows = deltalake.QueryBuilder().register("t", version).execute("SELECT * FROM t").read_all()
        return pa.table(rows).cast(pa.schema(version.schema().to_arrow()))

    def ledger_number(self, table):
        return self.open(table).transaction_version("ashore")

    def create(self, table, schema):
        deltalake.DeltaTable.create(self.url(table), schema)

    def overwrite(self, table, rows):
        deltalake.write_deltalake(self.url(table), rows, mode="overwrite")

    def add_column(self, table, field):
        self.open(table).alter.add_columns(deltalake.Field.from_arrow(field))

    def drop_column(self, table, name):
        rows = self.read(table).drop_columns(name)
        deltalake.write_deltalake(self.url(table), rows, mode="overwrite", schema_mode="overwrite")

    def vacuum(self, table):
        self.open(table).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)


class Iceberg(Lake):
    def __init__(self, url):
        super().__init__(url)
        self.known = None
        self.properties = {
            "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
            "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
            "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
            "s3.region": os.environ["AWS_REGION"],
        }
        if self.scheme == "az":
            parts = {"AccountName": "ACCOUNT_NAME", "AccountKey": "ACCOUNT_KEY", "BlobEndpoint": "ENDPOINT"}
            settings = (f"{key}={os.environ[f'AZURE_STORAGE_{name}']}" for key, name in parts.items())
            self.properties["adls.connection-string"] = ";".join(settings)

    @property
    def catalog(self):
        if self.known is None and self.parameters.get("catalog") == "glue":
            self.known = GlueCatalog("test", client=boto3.client("glue"), warehouse=self.base, **self.properties)
        elif self.known is None and self.parameters:
            self.known = RestCatalog("test", uri=self.parameters["catalog"], token="open", warehouse=self.base)
        while self.known is None:
            os.makedirs(self.base, exist_ok=True)
            uri = f"sqlite:///{self.base}/catalog.db"
            try:
                self.known = SqlCatalog("ashore", uri=uri, warehouse=f"file://{self.base}")
            except OperationalError as error:
                # pyiceberg looks for the catalog's tables and then creates them, and a run can get in between.
                if "already exists" not in str(error):
                    raise
        return self.known

    def tables(self):
        if self.scheme and not self.parameters:
            return self.marked(r"metadata/v\d+\.metadata\.json")
        if not self.parameters and not os.path.exists(f"{self.base}/catalog.db"):
            return []
        return sorted(table for schema in self.catalog.list_namespaces() for table in self.catalog.list_tables(schema))

    def open(self, table):
        if self.scheme and not self.parameters:
            url = self.url(table).replace("az://", "abfs://")
            found = StaticTable.from_metadata(url, self.properties)
            # pyarrow asks for the hint's size and then for that many bytes, so it may read 1 as 9 becomes 10.
            may_be_cut = re.search(r"/v10*\.metadata\.json$", found.metadata_location)
            return StaticTable.from_metadata(url, self.properties) if may_be_cut else found
        return self.catalog.load_table(table)

    def scan(self, version):
        return version.scan().to_arrow()

    def ledger_number(self, table):
        return self.open(table).properties.get("ashore.state")

    def create(self, table, schema):
        self.catalog.create_namespace_if_not_exists(table[:1])
        self.catalog.create_table(
            table, schema, location=self.url(table) if self.scheme else f"file://{self.url(table)}"
        )

    def overwrite(self, table, rows):
        self.open(table).overwrite(rows)

    def add_column(self, table, field):
        self.open(table).update_schema().union_by_name(pa.schema([field])).commit()

    def drop_column(self, table, name):
        self.open(table).update_schema().delete_column(name).commit()

    def drop(self, table):
        self.catalog.drop_table(table)

    def vacuum(self, table):
        own = self.open(table)
        old = [it.snapshot_id for it in own.snapshots() if it.snapshot_id != own.metadata.current_snapshot_id]
        own.maintenance.expire_snapshots().by_ids(old).commit()


class Parquet(Lake):
    def tables(self):
        return self.marked(r"(?!_).*\.parquet")

    def read(self, table):
        folder = f"{self.root}/{self.folder(table)}"
        paths = pyarrow.dataset.dataset(folder, filesystem=self.fs).files
        parts = [pyarrow.dataset.dataset([it], filesystem=self.fs, partitioning="hive").to_table() for it in paths]
        return pa.concat_tables(parts, promote_options="permissive")

    def ledger_number(self, table):
        return json.loads(self.text(self.files(f"{self.folder(table)}/_ashore/log")[-1]))["state"]


def connect(url):
    return {"delta": Delta, "iceberg": Iceberg, "parquet": Parquet}[url.partition(":")[0]](url)
