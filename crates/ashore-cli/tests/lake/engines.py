"""Runs SQL in Spark, with Iceberg's Java library, and in Trino. Both bind loopback, and end when the input does.

Each line of input is a request in JSON: the engine and its statements. Each line of output has the last one's rows.
"""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.request
from pathlib import Path

import snowpark_connect_deps_iceberg
from pyspark.sql import SparkSession

TRINO = Path(os.environ["ASHORE_TEST_TRINO"])
os.environ["JAVA_HOME"] = str(TRINO / "lib/jvm")
# The engines write to standard output too.
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
cleanup = contextlib.ExitStack()
home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))


@functools.cache
def spark_session():
    [jar] = Path(snowpark_connect_deps_iceberg.__file__).parent.glob("jars/iceberg-spark-runtime-3.5_2.12-*.jar")
    settings = {
        "driver.extraClassPath": jar,
        "driver.bindAddress": "127.0.0.1",
        "driver.host": "127.0.0.1",
        "log.level": "OFF",
        "ui.enabled": "false",
        "ui.showConsoleProgress": "false",
        "sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "sql.session.timeZone": "UTC",
        "sql.shuffle.partitions": 1,
        "sql.warehouse.dir": home / "spark",
    }
    options = {f"spark.{key}": str(value) for key, value in settings.items()}
    return cleanup.enter_context(SparkSession.builder.master("local[1]").config(map=options).getOrCreate())


def spark(sql):
    """`USE FOLDER` takes that warehouse as the catalog, and `OPEN FILE` makes the view `t` of a metadata file."""
    session = spark_session()
    match sql.split(" ", 1):
        case ["USE", folder]:
            name = f"w{abs(hash(folder))}"
            session.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
            for key, value in {"type": "hadoop", "warehouse": folder, "cache-enabled": "false"}.items():
                session.conf.set(f"spark.sql.catalog.{name}.{key}", value)
            return session.sql(f"USE {name}").collect()
        case ["OPEN", file]:
            return session.read.format("iceberg").load(file).createOrReplaceTempView("t") or []
    return session.sql(sql).collect()


@functools.cache
def trino_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url, server = f"http://127.0.0.1:{port}", TRINO / "opt/trino-server"
    files = {
        "config.properties": [
            f"http-server.http.port={port}",
            f"discovery.uri={url}",
            "node.environment=test",
            "node.bind-ip=127.0.0.1",
            "node.internal-address=127.0.0.1",
            f"plugin.dir={home}/plugin",
        ],
        "log.properties": ["=ERROR"],
        "catalog/tpch.properties": ["connector.name=tpch"],
        "catalog/iceberg.properties": [
            "connector.name=iceberg",
            "iceberg.catalog.type=TESTING_FILE_METASTORE",
            f"hive.metastore.catalog.dir=file://{home}/iceberg",
            "iceberg.register-table-procedure.enabled=true",
        ],
        "catalog/delta.properties": [
            "connector.name=delta_lake",
            "hive.metastore=file",
            f"hive.metastore.catalog.dir=file://{home}/delta",
            "delta.register-table-procedure.enabled=true",
        ],
    }
    for folder in ("etc/catalog", "plugin"):
        (home / folder).mkdir(parents=True)
    for name, lines in files.items():
        (home / "etc" / name).write_text("\n".join(lines))
    for plugin in ("iceberg", "delta-lake", "tpch"):
        (home / "plugin" / plugin).symlink_to(server / "plugin" / plugin)
    options = ["-Xmx1g", "-XX:+UseG1GC", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"]
    options += ["-Dconfig=etc/config.properties", "-Dlog.levels-file=etc/log.properties"]
    command = [TRINO / "bin/java", *options, "-cp", f"{server}/lib/*", "io.trino.server.TrinoServer"]
    process = cleanup.enter_context(subprocess.Popen(command, cwd=home, stdin=subprocess.DEVNULL))
    cleanup.callback(process.kill)
    while process.poll() is None:
        # The server takes statements some seconds before it has a worker to read a table with.
        with contextlib.suppress(OSError, RuntimeError):
            query(url, "SELECT count(*) FROM tpch.tiny.region WHERE name > ''")
            return url
        time.sleep(0.5)
    raise RuntimeError("Trino has ended")


def trino(sql):
    return query(trino_url(), sql)


def query(url, sql):
    rows, request = [], urllib.request.Request(f"{url}/v1/statement", sql.encode(), {"X-Trino-User": "test"})
    while request:
        with urllib.request.urlopen(request) as reply:
            page = json.load(reply)
        if "error" in page:
            raise RuntimeError(page["error"]["message"])
        rows += page.get("data", [])
        request = page.get("nextUri")
    return rows


with cleanup:
    for line in sys.stdin:
        engine, statements = json.loads(line)
        try:
            *_, rows = map({"spark": spark, "trino": trino}[engine], statements)
            answer = {"rows": sorted("|".join("NULL" if it is None else str(it) for it in row) for row in rows)}
        except Exception:
            answer = {"error": traceback.format_exc(-1)[:3000]}
        print(json.dumps(answer), file=replies, flush=True)
