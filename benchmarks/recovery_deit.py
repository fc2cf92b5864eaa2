"""What pruning costs and gains DeiT after `recover`. docs/pruning.md has the data and the results.

`speed` and `photos` add lines of JSON to a file, which `plot` draws.
"""

import argparse
import copy
import gzip
import itertools
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional

import sateen.torch
from sateen._timing import CallTimer, interleave

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIDE, BATCH = 224, 64
SPEEDUP = 1.1  # for "auto"
FINE_TUNING_STEPS = 1500


def deit(size: str, weights: Path | None, **options: Any) -> torch.nn.Module:
    source = {"file": str(weights)} if weights else None
    name = f"deit_{size}_patch16_224.fb_in1k"
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    return model.to(DEVICE).eval()


def normalised(pixels: torch.Tensor) -> torch.Tensor:
    mean = torch.tensor((0.485, 0.456, 0.406), device=DEVICE)
    spread = torch.tensor((0.229, 0.224, 0.225), device=DEVICE)
    return (pixels / 255 - mean[:, None, None]) / spread[:, None, None]


def read_photographs(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """The middles of files that are all of one size, and named by their class."""
    paths = sorted(folder.glob("*.jpg"))
    pixels = torch.from_numpy(np.stack([np.asarray(Image.open(x).convert("RGB")) for x in paths]))
    top, left = ((size - SIDE) // 2 for size in pixels.shape[1:3])
    middles = pixels[:, top : top + SIDE, left : left + SIDE].to(DEVICE).permute(0, 3, 1, 2)
    return normalised(middles), torch.tensor([int(each.stem) for each in paths], device=DEVICE)


class Shuffled:
    """Batches of other pictures in each pass, at the model's size."""

    def __init__(self, pictures: torch.Tensor) -> None:
        self._pictures = pictures

    def __iter__(self) -> Iterator[torch.Tensor]:
        order = torch.randperm(len(self._pictures), device=DEVICE)
        for chosen in torch.split(order[: max(len(order) // BATCH, 1) * BATCH], BATCH):
            yield enlarged(self._pictures[chosen])


def enlarged(pictures: torch.Tensor) -> torch.Tensor:
    if pictures.is_floating_point():
        return pictures
    return normalised(functional.interpolate(pictures.float(), SIDE, mode="bilinear"))


@torch.no_grad()
def predictions(model: torch.nn.Module, pictures: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cuda", torch.float16, enabled=DEVICE == "cuda"):
        return (
            torch.cat([model(enlarged(x)) for x in torch.split(pictures, 250)])
            .float()
            .log_softmax(1)
        )


def prune_and_recover(
    teacher: torch.nn.Module,
    patterns: Any,
    learn: torch.Tensor,
    score: tuple[torch.Tensor, torch.Tensor],
    seconds: float,
) -> dict[str, Any]:
    dense = predictions(teacher, score[0])

    def quality(model: torch.nn.Module) -> dict[str, float]:
        ours = predictions(model, score[0])
        return {
            "top-1": round(100 * float((ours.argmax(1) == score[1]).float().mean()), 2),
            "KL": round(float((dense.exp() * (dense - ours)).sum(1).mean()), 4),
        }

    model = copy.deepcopy(teacher)
    sateen.torch.sparsify(model, patterns, calibration=itertools.islice(Shuffled(learn), 8))
    found: dict[str, Any] = {"dense": quality(teacher), "one shot": quality(model)}
    print(found, flush=True)
    result = sateen.torch.recover(model, teacher, Shuffled(learn), seconds=seconds, progress=False)
    return found | {"recovered": quality(model), "seconds": seconds, "steps": result.steps}


def speed(arguments: argparse.Namespace) -> None:
    dense = deit("small", arguments.weights).to(torch.bfloat16 if DEVICE == "cuda" else None)
    batches = [
        x.to(next(dense.parameters())) for x in Shuffled(read_photographs(arguments.learn)[0])
    ]
    rival, wait = sateen.torch.build(dense, batches[0]), torch.cuda.synchronize
    for pattern in arguments.patterns:
        model = copy.deepcopy(dense)
        options: Any = {"calibration": batches, "speedup": SPEEDUP} if pattern == "auto" else {}
        layers = sateen.torch.sparsify(model, pattern, **options).layers
        engines = {"dense": rival, "pruned": sateen.torch.build(model, batches[0])}
        calls = {name: partial(each, batches[0]) for name, each in engines.items()}
        timers = {
            name: CallTimer(x, wait if DEVICE == "cuda" else None) for name, x in calls.items()
        }
        times = interleave(timers, 8)
        chosen = {each.name: each.pattern for each in layers if each.pattern}
        record(arguments, pattern, {"speedup": times["dense"] / times["pruned"], "layers": chosen})


def photos(arguments: argparse.Namespace) -> None:
    teacher, learn = deit("small", arguments.weights), read_photographs(arguments.learn)[0]
    score = read_photographs(arguments.score)
    for pattern in arguments.patterns:
        patterns = recorded(arguments.results)["auto"]["layers"] if pattern == "auto" else pattern
        record(
            arguments,
            pattern,
            prune_and_recover(teacher, patterns, learn, score, arguments.seconds),
        )


def fashion(arguments: argparse.Namespace) -> None:
    def read(part: str) -> tuple[torch.Tensor, torch.Tensor]:
        pictures, labels = (
            torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header))
            for path, header in (
                (arguments.folder / f"{part}-images-idx3-ubyte.gz", 16),
                (arguments.folder / f"{part}-labels-idx1-ubyte.gz", 8),
            )
        )
        return pictures.view(-1, 1, 28, 28).to(DEVICE), labels.long().to(DEVICE)

    (pictures, labels), teacher = read("train"), deit("tiny", arguments.weights, num_classes=10)
    optimizer = torch.optim.AdamW(teacher.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 3e-4, FINE_TUNING_STEPS, pct_start=0.1
    )
    for chosen in torch.randint(len(labels), (FINE_TUNING_STEPS, 2 * BATCH), device=DEVICE):
        with torch.autocast("cuda", torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = functional.cross_entropy(teacher(enlarged(pictures[chosen])), labels[chosen])
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    for pattern in arguments.patterns:
        print(
            pattern, prune_and_recover(teacher, pattern, pictures, read("t10k"), arguments.seconds)
        )


def record(arguments: argparse.Namespace, pattern: str, found: dict[str, Any]) -> None:
    print(pattern, {key: value for key, value in found.items() if key != "layers"}, flush=True)
    with arguments.results.open("a") as file:
        print(json.dumps({"pattern": pattern} | found), file=file)


def recorded(results: Path) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for line in map(json.loads, results.read_text().splitlines()):
        found.setdefault(line["pattern"], {}).update(line)
    return found


def plot(arguments: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    found, figure = recorded(arguments.results), Figure(figsize=(7, 4.5), layout="constrained")
    panel, speeds = figure.subplots(), [each["speedup"] for each in found.values()]
    dense = next(iter(found.values()))["dense"]["top-1"]
    for stage, face in (("one shot", "white"), ("recovered", "steelblue")):
        top = [each[stage]["top-1"] for each in found.values()]
        panel.scatter(speeds, top, facecolors=face, edgecolors="steelblue", label=stage, zorder=2)
    panel.scatter([1], [dense], color="black")
    panel.annotate("dense", (1, dense), (6, 4), textcoords="offset points")
    for pattern, each in found.items():
        ends = each["one shot"]["top-1"], each["recovered"]["top-1"]
        panel.plot([each["speedup"]] * 2, ends, color="lightsteelblue", zorder=1)
        label = f"{pattern}, {each['seconds']:g} s"
        panel.annotate(label, (each["speedup"], ends[1]), (7, -3), textcoords="offset points")
    panel.set(xlabel=f"measured speedup over the dense engine, batch {BATCH}", ylabel="top-1, %")
    panel.set(title="DeiT-small, recovered on unlabelled photographs", ylim=(-3, 100))
    panel.margins(x=0.25)
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(loc="lower left")
    figure.savefig(arguments.picture, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command, paths in (
        (speed, ("results", "learn")),
        (photos, ("results", "learn", "score")),
        (fashion, ("folder",)),
        (plot, ("results", "picture")),
    ):
        own = commands.add_parser(command.__name__)
        own.set_defaults(command=command)
        for name in paths:
            own.add_argument(name, type=Path)
        if command is not plot:
            own.add_argument("patterns", nargs="+")
            own.add_argument("--weights", type=Path, help="a file in place of timm's download")
        if command in (photos, fashion):
            own.add_argument("--seconds", type=float, default=180)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    arguments.command(arguments)


if __name__ == "__main__":
    main()
