"""Serves moto and an Iceberg REST catalog on loopback, prints their ports, and ends when its input does."""

import io
import json
import logging
import re
import sys
import threading
import uuid
from urllib.parse import unquote

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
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

LEVEL = "\x1f"


class Refusal(Exception):
    def reply(self):
        code, kind, message = self.args
        return code, {"error": {"code": code, "type": kind, "message": message}}


class Catalog:
    """pyiceberg parses each request, checks its requirements and applies its updates. Each warehouse is a prefix.

    A warehouse in S3 is managed, as S3 Tables is: it takes only signed requests, stages nothing, chooses each table's
    location, and vends the only keys that reach it."""

    def __init__(self, s3):
        self.prefixes, self.namespaces, self.s3 = {}, {}, s3
        keys = {"s3.access-key-id": "vended", "s3.secret-access-key": "vended-secret"}
        self.vended = {**keys, "s3.endpoint": s3, "s3.region": "us-east-1"}

    def check_signature(self, request):
        names = re.search(r"SignedHeaders=([^,]+)", request.headers["authorization"])[1].split(";")
        url = request.host_url[:-1] + request.environ["RAW_URI"]
        same = AWSRequest(request.method, url, {name: request.headers[name] for name in names}, request.get_data())
        same.context["timestamp"] = request.headers["x-amz-date"]
        signer = SigV4Auth(Credentials("dummy", "dummy-secret"), "s3tables", "eu-north-1")
        signature = signer.signature(signer.string_to_sign(same, signer.canonical_request(same)), same)
        if not request.headers["authorization"].endswith(f"Signature={signature}"):
            raise Refusal(403, "ForbiddenException", "the signature is wrong")

    def store(self, tables, name, metadata):
        location = f"{metadata.location}/metadata/{uuid.uuid4()}.metadata.json"
        ToOutputFile.table_metadata(metadata, PyArrowFileIO(self.vended).new_output(location))
        tables[name] = (location, metadata)

    def loaded(self, tables, name):
        if name not in tables:
            raise Refusal(404, "NoSuchTableException", "there is no such table")
        return 200, {"metadata-location": tables[name][0], "metadata": json.loads(tables[name][1].model_dump_json())}

    def create(self, tables, body, warehouse):
        if warehouse.startswith("s3:"):
            if body.get("stage-create"):
                raise Refusal(400, "BadRequestException", "stage-create is not supported")
            body = {**body, "location": f"{warehouse}/managed/{uuid.uuid4()}"}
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
        elif request.headers.get("authorization", "").startswith("AWS4"):
            self.check_signature(request)
        elif request.headers.get("authorization") != "Bearer open":
            raise Refusal(401, "NotAuthorizedException", "the token is wrong")
        if path == ["config"]:
            prefix = self.prefixes.setdefault(request.args["warehouse"], uuid.uuid4().hex)
            return 200, {"defaults": {}, "overrides": {"prefix": prefix}}
        namespaces, body = self.namespaces.setdefault(path[0], {}), request.get_json(silent=True)
        warehouse = next(name for name, prefix in self.prefixes.items() if prefix == path[0])
        if len(path) > 2 and path[2] not in namespaces:
            raise Refusal(404, "NoSuchNamespaceException", "there is no such namespace")
        match request.method, path[2:]:
            case "GET", []:
                return 200, {"namespaces": [name.split(LEVEL) for name in namespaces]}
            case "POST", [] if LEVEL.join(body["namespace"]) in namespaces:
                raise Refusal(409, "AlreadyExistsException", "the namespace exists")
            case "POST", [] if body["namespace"][1:] and LEVEL.join(body["namespace"][:-1]) not in namespaces:
                raise Refusal(404, "NoSuchNamespaceException", "the parent does not exist")
            case "POST", []:
                namespaces[LEVEL.join(body["namespace"])] = {}
                return 200, body
            case "GET" | "HEAD", [schema]:
                return 200, {"namespace": schema.split(LEVEL), "properties": {}}
            case "GET", [schema, "tables"]:
                names = [{"namespace": schema.split(LEVEL), "name": name} for name in namespaces[schema]]
                return 200, {"identifiers": names}
            case "POST", [schema, "tables"]:
                return self.create(namespaces[schema], body, warehouse)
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
            code, body = self.answer(request := Request(environment))
            is_managed = "/managed/" in body.get("metadata", {}).get("location", "")
            if is_managed and request.headers.get("x-iceberg-access-delegation") == "vended-credentials":
                body["storage-credentials"] = [{"prefix": body["metadata"]["location"], "config": self.vended}]
        except Refusal as refusal:
            code, body = refusal.reply()
        except ValueError as error:
            code, body = Refusal(400, "BadRequestException", str(error)).reply()
        return Response(json.dumps(body), code, mimetype="application/json")(environment, start)


class Aws:
    """Adds to moto what it leaves out: rights, and the condition of an update in Glue."""

    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)

    def ask(self, environment, body, **more):
        replaced = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body)), **more}
        return Response.from_app(self.moto, {**environment, **replaced}, buffered=True)

    def __call__(self, environment, start):
        request = Request(environment)
        is_managed = "/managed/" in request.path or "managed/" in request.args.get("prefix", "")
        if is_managed and "Credential=vended/" not in request.headers.get("authorization", ""):
            return Response(status=403)(environment, start)
        if not request.path.startswith("/account/"):
            return self.moto(environment, start)
        body = request.get_data()
        own = {
            "HTTP_X_MOTO_ACCOUNT_ID": request.path.split("/")[2],
            "PATH_INFO": "/",
            "RAW_URI": "/",
            "REQUEST_URI": "/",
        }
        if request.headers["x-amz-target"].endswith("UpdateTable") and "VersionId" in (update := json.loads(body)):
            question = json.dumps({"DatabaseName": update["DatabaseName"], "Name": update["TableInput"]["Name"]})
            now = self.ask(environment, question.encode(), HTTP_X_AMZ_TARGET="AWSGlue.GetTable", **own)
            if json.loads(now.data)["Table"]["VersionId"] != update["VersionId"]:
                return Response(json.dumps({"__type": "ConcurrentModificationException"}), 400)(environment, start)
        return self.ask(environment, body, **own)(environment, start)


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
    aws = serve(Aws())
    print(json.dumps([aws, serve(Catalog(f"http://127.0.0.1:{aws}"))]), flush=True)
    sys.stdin.read()
