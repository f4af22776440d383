"""Google Cloud Storage and the Hugging Face Hub, as their references describe them.

Each has `url` and `put` as the other servers do, and `await fault(request)` may answer first.
"""

import base64
import gzip
import hashlib
import itertools
import json
import re
from types import SimpleNamespace
from urllib.parse import quote, unquote

from aiohttp import web


class Service:
    endpoint = fault = None

    def __init__(self):
        self.requests = []

    async def handle(self, request):
        self.requests.append(request)
        answer = self.fault and await self.fault(request)
        return await self.answer(request) if answer is None else answer


def ranged(request, data, **headers):
    if "Range" not in request.headers:
        return web.Response(body=data, headers=headers)
    start, stop, _ = request.http_range.indices(len(data))
    if start >= len(data):
        return web.Response(status=416)
    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
    return web.Response(status=206, body=data[start:stop], headers=headers)


def refusal(status, reason, message=""):
    error = {"code": status, "message": message, "errors": [{"reason": reason}]}
    return web.json_response({"error": error}, status=status)


class CloudStorage(Service):
    """The JSON API, for one bucket."""

    url = "gs://bucket"
    is_hierarchical = is_zonal = keeps_versions = False
    refusal = staticmethod(refusal)

    def __init__(self):
        super().__init__()
        self.objects, self.old, self.folders, self.sessions = {}, {}, set(), []
        self._generations = itertools.count(1_700_000_000_000_000)

    def put(self, name, data, encoding=None):
        generation = str(next(self._generations))
        self.objects[name] = SimpleNamespace(data=data, encoding=encoding, generation=generation)
        if self.keeps_versions:
            self.old[name, generation] = self.objects[name]
        self._make_folders(name)
        return f"{self.url}/{name}"

    def keys(self):
        return sorted(self.objects)

    async def answer(self, request):
        path = request.raw_path.partition("?")[0]
        match [request.method, *map(unquote, path.replace("/storage/v1/b", "").split("/")[1:])]:
            case ["GET", "bucket", "storageLayout"]:
                place = "zone" if self.is_zonal else "region"
                namespace = {"enabled": self.is_hierarchical}
                return web.json_response(
                    {"locationType": place, "hierarchicalNamespace": namespace}
                )
            case ["GET", "bucket", "o"]:
                return web.json_response(self._list(**request.query))
            case ["GET", "bucket", "o", name] if name in self.objects:
                return web.json_response(self._resource(name))
            case ["GET", "download", "bucket", "o", name]:
                return self._download(request, name)
            case ["DELETE", "bucket", "o", name] if self.objects.pop(name, None):
                return web.Response(status=204)
            case ["POST", "upload", "bucket", "o"]:
                return await self._upload(request)
            case ["PUT", "session", number]:
                return await self._resume(request, self.sessions[int(number)])
            case ["POST", "bucket", "o", old, "rewriteTo", "b", "bucket", "o", new]:
                return self._rewrite(request.query, old, new)
            case ["POST", "bucket", "folders"] if self.is_hierarchical:
                if (name := (await request.json())["name"]) in self.folders:
                    return refusal(409, "conflict")
                self._make_folders(name)
                return web.json_response({"name": name})
            case ["GET", "bucket", "folders", name] if name in self.folders:
                return web.json_response({"name": name})
            case ["DELETE", "bucket", "folders", name] if name in self.folders:
                if any(other.startswith(name) for other in {*self.objects, *self.folders} - {name}):
                    return refusal(409, "conflict")
                self.folders.remove(name)
                return web.Response(status=204)
        return refusal(404, "notFound")

    def _make_folders(self, name):
        if self.is_hierarchical:
            self.folders |= {name[: slash.end()] for slash in re.finditer("/", name)}

    def _resource(self, name):
        found = self.objects[name]
        resource = {"name": name, "size": str(len(found.data)), "generation": found.generation}
        resource["updated"] = "2025-01-02T03:04:05.678Z"
        return resource | ({"contentEncoding": found.encoding} if found.encoding else {})

    def _list(self, prefix, maxResults, pageToken="", includeFoldersAsPrefixes=False, **_):
        known = {*self.objects, *(self.folders - {prefix} if includeFoldersAsPrefixes else ())}
        tails = (name[len(prefix) :] for name in known if name.startswith(prefix))
        names = {prefix + re.match("[^/]*/?", tail)[0] for tail in tails}
        left = sorted(name for name in names if name > pageToken)
        page = left[: min(1000, int(maxResults))]
        folders = [name for name in page if name.endswith("/") and name != prefix]
        items = [self._resource(name) for name in page if name not in folders]
        more = {"nextPageToken": page[-1]} if len(page) < len(left) else {}
        return {"items": items, "prefixes": folders} | more

    def _download(self, request, name):
        found, generation = self.objects.get(name), request.query.get("generation")
        if generation and not (found and found.generation == generation):
            found = self.old.get((name, generation))
        if not found:
            return web.Response(status=404, text="No such object")
        headers = {"x-goog-generation": found.generation}
        headers["x-goog-stored-content-encoding"] = found.encoding or "identity"
        if not found.encoding:
            return ranged(request, found.data, **headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return ranged(request, found.data, **headers, **{"Content-Encoding": "gzip"})
        transcoded = web.Response(body=gzip.decompress(found.data), headers=headers)
        transcoded.enable_chunked_encoding()
        return transcoded

    async def _upload(self, request):
        if request.query["uploadType"] == "multipart":
            parts = await request.multipart()
            metadata = await (await parts.next()).json()
            return self._store(request.query, metadata, bytes(await (await parts.next()).read()))
        metadata = await request.json()
        self.sessions.append(SimpleNamespace(query=request.query, metadata=metadata, data=b""))
        return web.Response(
            headers={"Location": f"{self.endpoint}/session/{len(self.sessions) - 1}"}
        )

    async def _resume(self, request, session):
        start, _, size = map(int, re.findall(r"\d+", request.headers["Content-Range"]))
        assert start <= len(session.data)
        fresh = (await request.read())[len(session.data) - start :]
        if len(session.data) + len(fresh) == size:
            return self._store(session.query, session.metadata, session.data + fresh)
        session.data += fresh[: 256 << 10]  # It need not keep all that it is sent.
        return web.Response(status=308, headers={"Range": f"bytes=0-{len(session.data) - 1}"})

    def _rewrite(self, query, old, new):
        if old not in self.objects:
            return refusal(404, "notFound")
        if "rewriteToken" not in query:
            return web.json_response({"done": False, "rewriteToken": "a+b/c="})
        assert query["rewriteToken"] == "a+b/c="
        stored = self._store(query, {"name": new}, self.objects[old].data)
        return web.json_response({"done": True}) if stored.status == 200 else stored

    def _store(self, query, metadata, data):
        name, md5 = metadata["name"], base64.b64encode(hashlib.md5(data).digest()).decode()
        current = self.objects[name].generation if name in self.objects else "0"
        if query.get("ifGenerationMatch", current) != current:
            return refusal(412, "conditionNotMet")
        if metadata.get("md5Hash", md5) != md5:
            return refusal(400, "invalid")
        self.put(name, data)
        return web.json_response(self._resource(name))


class Store(Service):
    """Where the Hub sends those who want a large file. Raising `epoch` expires its URLs."""

    epoch = 0

    def __init__(self):
        super().__init__()
        self.blobs = {}

    async def answer(self, request):
        if request.query["signature"] != str(self.epoch):
            return web.Response(status=403)
        return ranged(request, self.blobs[request.path[1:]], ETag='"the store\'s own"')


class Hub(Service):
    """One dataset, whose every `put` is a commit."""

    url, page_size = "hf://datasets/owner/set", 1000

    def __init__(self):
        super().__init__()
        self.store, self.commits, self.branches = Store(), {"0" * 40: {}}, {"main": "0" * 40}

    def put(self, name, data):
        files = self.commits[self.branches["main"]] | {name: data}
        self.branches["main"] = f"{len(self.commits):040x}"
        self.commits[self.branches["main"]] = files
        self.store.blobs[hashlib.sha256(data).hexdigest()] = data
        return f"{self.url}/{name}"

    def calls(self):
        return [request.path for request in self.requests if "/resolve" not in request.path]

    async def answer(self, request):
        path = request.raw_path.partition("?")[0]
        found = re.fullmatch(r".*/datasets/owner/set/(tree|resolve|cached)/([^/]+)/?(.*)", path)
        if not found:
            return web.Response(status=401, headers={"X-Error-Code": "RepoNotFound"})
        route, revision, name = map(unquote, found.groups())
        if (commit := self.branches.get(revision, revision)) not in self.commits:
            return web.Response(status=404, headers={"X-Error-Code": "RevisionNotFound"})
        files = self.commits[commit]
        if route == "tree" and ((entries := _children(files, name)) or not name):
            return self._page(request, entries)
        if route == "tree" or name not in files:
            return web.Response(status=404, headers={"X-Error-Code": "EntryNotFound"})
        entry = _entry(name, files[name])
        tag = json.dumps(entry.get("lfs", entry)["oid"])
        if route == "cached":
            return ranged(request, files[name], ETag=tag)
        headers = {"X-Repo-Commit": commit, "X-Linked-ETag": tag}
        if "lfs" not in entry:
            where = f"/api/resolve-cache/datasets/owner/set/cached/{commit}/{quote(name)}"
            return web.Response(status=307, headers=headers | {"Location": where})
        where = f"{self.store.endpoint}/{entry['lfs']['oid']}?signature={self.store.epoch}"
        headers |= {"Location": where, "X-Linked-Size": str(entry["size"])}
        return web.Response(status=302, headers=headers)

    def _page(self, request, entries):
        start = int(request.query.get("cursor", 0))
        stop = start + self.page_size
        link = {"Link": f'<{request.url.with_query(cursor=stop)}>; rel="next"'}
        return web.json_response(entries[start:stop], headers=link if entries[stop:] else {})


def _children(files, folder):
    inside, entries = f"{folder}/" if folder else "", {}
    for name in filter(lambda name: name.startswith(inside), files):
        child, slash, _ = name[len(inside) :].partition("/")
        as_folder = {"type": "directory", "path": inside + child, "size": 0, "oid": "0" * 40}
        entries[child] = as_folder if slash else _entry(name, files[name])
    return list(entries.values())


def _entry(name, data):
    entry = {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
    return entry | ({"lfs": {"oid": hashlib.sha256(data).hexdigest()}} if len(data) > 1000 else {})
