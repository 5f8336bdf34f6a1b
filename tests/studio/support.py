import dataclasses
import io

from gantrain.runs import checkpoint
from tests.models import pixels
from tests.support import checkpoints_of, wait_until


def call(studio, method, path, params=None, status=200, **options):
    response = studio.request(method, f"/api/{path}", params=params, **options)
    assert response.status_code == status, response.text
    return response


def get(studio, path, params=None, status=200):
    return call(studio, "GET", path, params, status).json()


def decoded(content):
    return pixels(io.BytesIO(content))


def png_of(image):
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()


def picture(studio, spec):
    return decoded(call(studio, "GET", "picture", spec).content)


def finished_job(studio, response):
    job_id = response.json()["id"]

    def outcome():
        (status,) = [job for job in get(studio, "jobs")["jobs"] if job["id"] == job_id]
        return status["state"] != "running" and status

    return wait_until(outcome, "the job to end")


def save_child(run, parent, step):
    """Add a checkpoint, as if the run had trained on from `parent`."""
    saved = checkpoints_of(run).load(parent).checkpoint
    header = dataclasses.replace(saved.header, parent=parent, step=step)
    checkpoints_of(run).write(checkpoint.Checkpoint(header, saved.arrays))


def rewrite_header(run, **changes):
    """Change the last checkpoint's header, and keep its checksum valid."""
    path = checkpoints_of(run).path(1)
    saved = checkpoint.read(path)
    header = dataclasses.replace(saved.header, **changes)
    path.write_bytes(checkpoint.encode(checkpoint.Checkpoint(header, saved.arrays)))
