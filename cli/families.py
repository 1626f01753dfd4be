"""The options that choose a workflow's models: `--models`, `--checkpoint`, `--lora`, `--negative`, `--image`."""

import json
from argparse import Namespace
from pathlib import Path

from ..adapters.models.catalogue import FAMILIES
from ..recon.core.errors import InputError
from .server import WORKFLOWS
from .workflow import Json, ids, input_specs, node, out, rewire, set_inputs

CHECKPOINT, DENOISER, INSTRUCTION = "CheckpointLoaderSimple", "UNETLoader", "MVEditViewInstruction"
STYLE = "style.png"


def workflow_name(kind: str, args: Namespace) -> str:
    """Returns the shipped workflow that does the job `kind` with the chosen family."""
    name = f"{kind}_{args.models}"
    if not (WORKFLOWS / f"{name}.json").exists():
        families = [other for other in FAMILIES if (WORKFLOWS / f"{kind}_{other}.json").exists()]
        raise InputError(
            f"{args.command} takes --models {', '.join(families)}, and not {args.models}."
        )
    is_guided = args.style is not None and (WORKFLOWS / f"image_{name}.json").exists()
    return f"image_{name}" if is_guided else name


def set_style(graph: Json, file: str) -> bool:
    """Gives the workflow a style picture from the input folder, and returns whether it takes one."""
    if ids(graph, INSTRUCTION) and not ids(graph, "LoadImage"):
        graph["style"] = node("LoadImage")
        set_inputs(graph, INSTRUCTION, style=["style", 0])
    set_inputs(graph, "LoadImage", image=file)
    return len(ids(graph, "LoadImage")) == 1


def _loras(args: Namespace) -> list[tuple[str, float]]:
    def parsed(text: str) -> tuple[str, float]:
        name, _, strength = text.rpartition(":")
        try:
            return name or text, float(strength)
        except ValueError:
            return text, 1.0

    return [parsed(text) for text in args.lora or ()]


def folder_options(args: Namespace, scratch: Path) -> list[str]:
    """Returns the options that have a server look first where the named model files lie."""
    named = [(name, ["loras"]) for name, _ in _loras(args)]
    named += [(args.checkpoint, ["checkpoints", "diffusion_models"])] * bool(args.checkpoint)
    files = {Path(name).absolute(): folders for name, folders in named if Path(name).is_file()}
    if len({file.name for file in files}) < len(files):
        raise InputError("Two of the model files have the same name. Rename one.")
    places = {
        file.name: {"is_default": True} | dict.fromkeys(folders, str(file.parent))
        for file, folders in files.items()
    }
    (config := scratch / "model_paths.yaml").write_text(
        json.dumps(places, ensure_ascii=False), "utf-8"
    )
    return ["--extra-model-paths-config", str(config)]


def _listed(name: str, schemas: Json, loader: str, widget: str) -> str:
    """Returns a model file's entry in a loader's list."""
    kind, options = input_specs(schemas[loader])[widget]
    choices = kind if isinstance(kind, list) else options["options"]
    wanted = Path(Path(name).name if Path(name).is_file() else name)
    for choice in choices:
        if wanted in (Path(choice), Path(choice).with_suffix("")):
            return str(choice)
    raise InputError(f"{name} is no model file, here or in ComfyUI's folder for {widget}.")


def choose_models(graph: Json, schemas: Json, args: Namespace) -> None:
    """Raises InputError for an option that the workflow would ignore."""
    if args.negative is not None and not ids(graph, "CLIPTextEncode"):
        raise InputError(f"--models {args.models} reads no negative prompt.")
    set_inputs(graph, "CLIPTextEncode", text=args.negative)
    if args.style is not None and not set_style(graph, STYLE):
        raise InputError(f"{args.command} with --models {args.models} takes no --image.")
    if not (args.checkpoint or args.lora):
        return
    if not ids(graph, (CHECKPOINT, DENOISER)):
        raise InputError("--checkpoint and --lora need other --models than the pocket model.")
    loader, widget = (
        (CHECKPOINT, "ckpt_name") if ids(graph, CHECKPOINT) else (DENOISER, "unet_name")
    )
    if args.checkpoint:
        set_inputs(graph, loader, **{widget: _listed(args.checkpoint, schemas, loader, widget)})
    model, clip = out(graph, loader), out(graph, loader, 1)
    for index, (name, strength) in enumerate(_loras(args)):
        key, file = f"lora {index}", _listed(name, schemas, "LoraLoader", "lora_name")
        inputs = {"model": model, "lora_name": file, "strength_model": strength}
        if loader == CHECKPOINT:
            graph[key] = node("LoraLoader", **inputs, clip=clip, strength_clip=strength)
            rewire(graph, clip, [key, 1])
        else:
            graph[key] = node("LoraLoaderModelOnly", **inputs)
        rewire(graph, model, [key, 0])
