"""The studio's routes. A failure is answered with `{"message": ...}`, which the page shows."""

import json
import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from gantrain.errors import GantrainError, UsageError
from gantrain.studio import drawing, queries
from gantrain.studio.collection import Collection
from gantrain.studio.explorer import Explorer
from gantrain.studio.files import NotFound
from gantrain.studio.guards import Access, LocalOnly
from gantrain.studio.jobs import File, Jobs
from gantrain.studio.photos import PhotoProjection
from gantrain.studio.queries import Download, SavedId
from gantrain.studio.runs import Runs
from gantrain.studio.wording import error_message

_MAX_UPLOAD_BYTES = 50_000_000
# For addresses that carry the version of what they show.
_CACHED = {"Cache-Control": "private, max-age=3600"}

ModelQuery = Annotated[queries.ModelQuery, Query()]
PictureQuery = Annotated[queries.PictureQuery, Query()]
PhotoQuery = Annotated[queries.PhotoQuery, Query()]


def create_app(explorer: Explorer, access: Access) -> FastAPI:
    jobs = Jobs()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        jobs.close()
        explorer.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    for router in (
        _run_routes(explorer.runs),
        _explore_routes(explorer, jobs),
        _canvas_routes(explorer),
        _collect_routes(explorer, jobs),
        _job_routes(jobs),
    ):
        app.include_router(router, prefix="/api", dependencies=[Depends(access.require_token)])
    app.add_api_route("/enter", access.redeem)
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say text/plain.
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    for kind in (GantrainError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _failure)
    app.add_middleware(LocalOnly)
    return app


def _run_routes(runs: Runs) -> APIRouter:
    router = APIRouter()

    @router.get("/runs")
    def listing() -> Response:
        return _json(runs.listing())

    @router.get("/run")
    def details(run: str) -> Response:
        return _json(runs.details(run))

    @router.get("/comparison")
    def comparison(a: str, b: str) -> Response:
        return _json(runs.comparison(a, b))

    @router.get("/grid")
    def grid(run: str, step: int) -> Response:
        return _png(runs.grid(run, step), _CACHED)

    @router.get("/reals")
    def reals(run: str) -> Response:
        return _png(runs.reals(run))

    return router


def _explore_routes(explorer: Explorer, jobs: Jobs) -> APIRouter:
    router = APIRouter()

    @router.get("/model")
    def model(query: ModelQuery) -> Response:
        return _json(explorer.describe(query))

    @router.get("/directions")
    def directions(query: ModelQuery) -> Response:
        return _json({"count": explorer.direction_count(query)})

    @router.get("/picture")
    def picture(query: PictureQuery) -> Response:
        name, content = explorer.picture(query)
        return _png(content, _named("inline", name) | (_CACHED if query.weights else {}))

    @router.get("/tile")
    def tile(query: PictureQuery) -> Response:
        return _png(explorer.tile(query), _CACHED)

    @router.get("/command")
    def command(query: Annotated[queries.CommandQuery, Query()]) -> Response:
        return _json({"command": explorer.command(query), "class": explorer.class_of(query)})

    @router.get("/nearest")
    def nearest(query: PictureQuery) -> Response:
        return _json(explorer.nearest_real(query))

    @router.post("/latents")
    def save_latent(query: PictureQuery) -> Response:
        return _json({"id": explorer.save(query, "starting point")})

    @router.post("/projections")
    async def project(query: PhotoQuery, request: Request) -> Response:
        photo = await _read_upload(request)
        projection = await run_in_threadpool(PhotoProjection, explorer, query, photo)
        job = jobs.start(f"Projection of {query.name}", (repr(query), hash(photo)), projection.run)
        return _json({"id": job.id})

    @router.get("/saved/{stem}")
    def saved_picture(stem: SavedId, run: str) -> Response:
        return _png(explorer.saved(run).picture(stem))

    return router


def _canvas_routes(explorer: Explorer) -> APIRouter:
    router = APIRouter()

    @router.get("/canvas")
    def canvas(query: ModelQuery) -> Response:
        return _json(drawing.describe_canvas(explorer, query))

    @router.post("/canvas")
    async def open_guide(query: PhotoQuery, request: Request) -> Response:
        content = await _read_upload(request)
        return _json(
            {"picture": await run_in_threadpool(drawing.for_canvas, explorer, query, content)}
        )

    @router.post("/drawing")
    async def results(
        query: Annotated[queries.DrawingQuery, Query()], request: Request
    ) -> Response:
        content = await _read_upload(request)
        return _json(
            {"pictures": await run_in_threadpool(drawing.results, explorer, query, content)}
        )

    return router


def _collect_routes(explorer: Explorer, jobs: Jobs) -> APIRouter:
    router, collection = APIRouter(), Collection(explorer)

    @router.get("/stars")
    def stars() -> Response:
        return _json(collection.listing())

    @router.get("/model/stars")
    def stars_of_model(query: ModelQuery) -> Response:
        return _json(collection.stars_of(query))

    @router.post("/stars")
    def add_star(query: PictureQuery) -> Response:
        return _json({"id": collection.add(query).id})

    @router.put("/stars/{stem}")
    def set_starred(stem: SavedId, run: str, starred: bool) -> Response:
        collection.set_starred(run, stem, starred)
        return _json({})

    @router.post("/download/commands")
    def commands(query: Download) -> Response:
        return _json(collection.commands(query))

    @router.post("/download/pictures")
    def pictures(query: Download) -> Response:
        return _download(collection.pictures(query))

    @router.post("/download/sheet")
    def sheet(query: Download) -> Response:
        return _download(collection.sheet(query))

    @router.post("/download/video")
    def video(query: Download) -> Response:
        job = jobs.start(f"Video of {query.run}", repr(query), partial(collection.video, query))
        return _json({"id": job.id})

    return router


def _job_routes(jobs: Jobs) -> APIRouter:
    router = APIRouter()

    @router.get("/jobs")
    def listing() -> Response:
        return _json({"jobs": jobs.listing()})

    @router.delete("/jobs/{job_id}")
    def remove(job_id: str) -> Response:
        jobs.remove(job_id)
        return _json({})

    @router.get("/jobs/{job_id}/file")
    def file(job_id: str) -> Response:
        if result := jobs.get(job_id).file:
            return _download(result)
        raise NotFound("This job has made no file.")

    return router


async def _read_upload(request: Request) -> bytes:
    content, size = bytearray(), 0
    # The rest of a large upload is read and dropped, or the browser would never see the answer.
    async for chunk in request.stream():
        size += len(chunk)
        content += chunk if size <= _MAX_UPLOAD_BYTES else b""
    if size > _MAX_UPLOAD_BYTES:
        raise UsageError(f"That file is over {_MAX_UPLOAD_BYTES // 10**6} MB. Use a smaller copy.")
    return bytes(content)


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        message = f"The address has a wrong value ({problem['loc'][-1]}: {problem['msg']})."
        return _json({"message": message}, 422)
    if isinstance(error, HTTPException):
        return _json({"message": error.detail}, error.status_code)
    if isinstance(error, GantrainError):
        return _json({"message": error_message(error)}, 404 if isinstance(error, NotFound) else 400)
    response = _json({"message": error_message(error)}, 500)
    response.headers["Connection"] = "close"  # uvicorn logs the traceback, and then closes it.
    return response


def _json(content: Any, status: int = 200) -> Response:
    # Unlike JSONResponse, this escapes the surrogates that stand for a file name's stray bytes.
    return Response(json.dumps(content), status, media_type="application/json")


def _png(content: bytes, headers: dict[str, str] | None = None) -> Response:
    return Response(content, headers=headers, media_type="image/png")


def _download(file: File) -> Response:
    headers = _named("attachment", file.name)
    return Response(file.content, headers=headers, media_type="application/octet-stream")


def _named(disposition: str, name: str) -> dict[str, str]:
    return {"Content-Disposition": f"{disposition}; filename*=UTF-8''{quote(name)}"}
