"""Record what a release computes, for test_released.py.

Run it in an empty folder, with that release installed: python path/to/record.py FORMAT_VERSION
"""

import json
import runpy
import shutil
import sys
from pathlib import Path

from PIL import Image

from gantrain import cli

cases = type("cases", (), runpy.run_path(str(Path(__file__).with_name("cases.py"))))
out = cases.HERE / f"format_{sys.argv[1]}"
out.mkdir()
cases.write_inputs()
shutil.copytree(cases.HERE.parent / "peer_files" / "stylegan2_pytorch", "peer")
assert cli.run(["import", "peer/model_1.pt", "--name", "imported"]) == 0

losses = {}
for name in cases.RUNS:
    assert cli.run(cases.train_command(name, cases.SAVED_STEP, new=True)) == 0
    for folder in ("checkpoints", "samples"):
        shutil.copytree(Path(folder, name), out / folder / name)
    # The newest checkpoint and its grid are enough, and keep the repository small.
    *older, _ = sorted((out / "checkpoints" / name).glob("model_*"))
    for path in [*older, out / "samples" / name / "report.html"]:
        path.unlink()
    Image.fromarray(cases.pictures(Path("checkpoints", name))).save(out / f"{name}.png")
    assert cli.run(cases.train_command(name, cases.LAST_STEP)) == 0
    losses[name] = cases.losses(name)
(out / "losses.json").write_text(json.dumps(losses) + "\n")
