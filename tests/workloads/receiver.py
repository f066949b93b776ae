"""A profile store on loopback. It prints its port, and adds a line of JSON to `taken` for each request that it takes.

It wants the token `sesame`, and answers its second request with 503. OTLP is decoded with the official bindings.
"""

import base64
import gzip
import itertools
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
)

requests = itertools.count(1)


def otlp(body: bytes) -> dict:
    request = ExportProfilesServiceRequest.FromString(gzip.decompress(body))
    tables = request.dictionary
    stacks, labels, start = [], {}, 0
    for resource in request.resource_profiles:
        labels |= {pair.key: pair.value.string_value for pair in resource.resource.attributes}
        for profile in resource.scope_profiles[0].profiles:
            start = profile.time_unix_nano
            for sample in profile.samples:
                locations = (tables.location_table[at] for at in tables.stack_table[sample.stack_index].location_indices)
                functions = [tables.function_table[line.function_index] for at in locations for line in at.lines]
                names = ";".join(tables.string_table[function.name_strindex] for function in reversed(functions))
                stacks.append(f"{names} {sample.values[0]}\n")
    return {"start": start, "labels": labels, "folded": "".join(stacks), "text": str(request)}


def pprof(file: bytes, labels: dict) -> dict:
    with open("last.pprof", "wb") as last:
        last.write(file)
    return {"labels": labels, "text": gzip.decompress(file).decode("latin-1")}


def parca(body: bytes) -> dict:
    (series,) = json.loads(body)["series"]
    labels = {label["name"]: label["value"] for label in series["labels"]["labels"]}
    return pprof(base64.b64decode(series["samples"][0]["rawProfile"]), labels)


class Store(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        url = urlsplit(self.path)
        status = 401 if self.headers["Authorization"] != "Bearer sesame" else 503 if next(requests) == 2 else 200
        if status == 200:
            decoders = {
                "/v1development/profiles": otlp,
                "/ingest": lambda file: pprof(file, dict(parse_qsl(url.query))),
                "/api/profiles/writeraw": parca,
            }
            with open("taken", "a") as taken:
                print(json.dumps(decoders[url.path](body)), file=taken)
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


with HTTPServer(("127.0.0.1", 0), Store) as server:
    print(server.server_port, flush=True)
    server.serve_forever()
