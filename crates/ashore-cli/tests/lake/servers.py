"""Serves moto and an Iceberg REST catalog on loopback, prints their ports, and ends when its input does."""

import io
import json
import logging
import sys
import threading
import uuid
from urllib.parse import unquote

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.serializers import ToOutputFile
from pyiceberg.table import CommitTableRequest
from pyiceberg.table.metadata import TableMetadataV2, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response


class Refusal(Exception):
    def reply(self):
        code, kind, message = self.args
        return code, {"error": {"code": code, "type": kind, "message": message}}


class Catalog:
    """pyiceberg parses each request, checks its requirements and applies its updates. Each warehouse is a prefix."""

    def __init__(self):
        self.prefixes, self.namespaces = {}, {}

    def store(self, tables, name, metadata):
        location = f"{metadata.location}/metadata/{uuid.uuid4()}.metadata.json"
        ToOutputFile.table_metadata(metadata, PyArrowFileIO().new_output(location))
        tables[name] = (location, metadata)

    def loaded(self, tables, name):
        if name not in tables:
            raise Refusal(404, "NoSuchTableException", "there is no such table")
        return 200, {"metadata-location": tables[name][0], "metadata": json.loads(tables[name][1].model_dump_json())}

    def create(self, tables, body):
        optional = dict.fromkeys(["location", "partition-spec", "write-order"])
        it = CreateTableRequest(**{**optional, **body})
        if it.name in tables:
            raise Refusal(409, "AlreadyExistsException", "the table exists")
        spec, order = it.partition_spec or UNPARTITIONED_PARTITION_SPEC, it.write_order or UNSORTED_SORT_ORDER
        metadata = new_table_metadata(it.table_schema, spec, order, it.location, it.properties)
        if it.stage_create:
            return 200, {"metadata": json.loads(metadata.model_dump_json())}
        self.store(tables, it.name, metadata)
        return self.loaded(tables, it.name)

    def commit(self, tables, name, body):
        it, (location, before) = CommitTableRequest(**body), tables.get(name, (None, None))
        try:
            for requirement in it.requirements:
                requirement.validate(before)
        except CommitFailedException as error:
            raise Refusal(409, "CommitFailedException", str(error)) from error
        empty = TableMetadataV2.model_construct(location="", last_column_id=-1, schemas=[], partition_specs=[])
        base = before or getattr(MetastoreCatalog, "_empty_table_metadata", lambda: empty)()
        self.store(tables, name, update_table_metadata(base, it.updates, before is None, location))
        return self.loaded(tables, name)

    def answer(self, request):
        path = [unquote(part) for part in request.environ["RAW_URI"].partition("?")[0].split("/")[2:]]
        if path == ["oauth", "tokens"] and request.form.get("client_secret") == "sesame":
            return 200, {"access_token": "open", "token_type": "bearer"}
        elif request.headers.get("authorization") != "Bearer open":
            raise Refusal(401, "NotAuthorizedException", "the token is wrong")
        elif path == ["config"]:
            prefix = self.prefixes.setdefault(request.args["warehouse"], uuid.uuid4().hex)
            return 200, {"defaults": {}, "overrides": {"prefix": prefix}}
        namespaces, body = self.namespaces.setdefault(path[0], {}), request.get_json(silent=True)
        if len(path) > 2 and path[2] not in namespaces:
            raise Refusal(404, "NoSuchNamespaceException", "there is no such namespace")
        match request.method, path[2:]:
            case "GET", []:
                return 200, {"namespaces": [[name] for name in namespaces]}
            case "POST", [] if body["namespace"][0] in namespaces:
                raise Refusal(409, "AlreadyExistsException", "the namespace exists")
            case "POST", []:
                namespaces[body["namespace"][0]] = {}
                return 200, body
            case "GET" | "HEAD", [schema]:
                return 200, {"namespace": [schema], "properties": {}}
            case "GET", [schema, "tables"]:
                return 200, {"identifiers": [{"namespace": [schema], "name": name} for name in namespaces[schema]]}
            case "POST", [schema, "tables"]:
                return self.create(namespaces[schema], body)
            case "GET", [schema, "tables", name]:
                return self.loaded(namespaces[schema], name)
            case "POST", [schema, "tables", name]:
                return self.commit(namespaces[schema], name, body)
            case "DELETE", [schema, "tables", name]:
                self.loaded(namespaces[schema], name)
                del namespaces[schema][name]
                return 200, {}
        raise Refusal(400, "BadRequestException", "there is no such operation")

    def __call__(self, environment, start):
        try:
            code, body = self.answer(Request(environment))
        except Refusal as refusal:
            code, body = refusal.reply()
        except ValueError as error:
            code, body = Refusal(400, "BadRequestException", str(error)).reply()
        return Response(json.dumps(body), code, mimetype="application/json")(environment, start)


class Gateway:
    """After a POST to /late, the next write to a path that has its text gets 504. Its next two tries get 409, as S3
    answers while a write is under way, and then it lands after all."""

    def __init__(self, application):
        self.application, self.held = application, {}

    def __call__(self, environment, start):
        request = Request(environment)
        if request.path == "/late":
            self.held[request.get_data(as_text=True)] = []
            return Response()(environment, start)
        text = next((text for text in self.held if text in request.path and request.method in ("PUT", "POST")), None)
        if text is None:
            return self.application(environment, start)
        tries = self.held[text]
        tries.append({**environment, "wsgi.input": io.BytesIO(request.get_data())})
        if len(tries) == 3:
            list(self.application(self.held.pop(text)[0], lambda *_: None))
        return Response(status=504 if len(tries) == 1 else 409)(environment, start)


def serve(application):
    """One request at a time, since moto does not test the condition of a put and write in one step, as S3 does."""
    lock, application = threading.Lock(), Gateway(application)

    def in_turn(environment, start):
        with lock:
            return list(application(environment, start))

    server = make_server("127.0.0.1", 0, in_turn, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.port


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    print(json.dumps([serve(DomainDispatcherApplication(create_backend_app)), serve(Catalog())]), flush=True)
    sys.stdin.read()
