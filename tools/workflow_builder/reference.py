"""The nodes' help pages, written from their schemas."""

from itertools import groupby

from ...cli.workflow import Json, input_specs


def pack_nodes(schemas: Json) -> dict[str, Json]:
    return {
        key: schema
        for key, schema in schemas.items()
        if key.startswith("MVEdit") and not schema.get("dev_only")
    }


def _default(options: Json) -> str:
    if options.get("default", "") == "":
        return ""
    limits = (
        f", from {options['min']:g} to {options['max']:g}"
        if options.get("max", 2**32) < 2**32
        else ""
    )
    return f" It starts at `{options['default']}`{limits}."


def help_page(schema: Json, heading: str = "#") -> str:
    """Lists, since the panel that shows it is too narrow for a table."""
    optional = schema["input"].get("optional", {})
    inputs = [
        f"- **{name}**{' (optional)' * (name in optional)}: {options['tooltip']}{_default(options)}"
        for name, (_, options) in input_specs(schema).items()
    ]
    outputs = [
        f"- **{name}**: {tooltip}"
        for name, tooltip in zip(schema["output_name"], schema["output_tooltips"], strict=True)
    ]
    blocks = [f"{heading} {schema['display_name']}", schema["description"]]
    for title, lines in (("Inputs", inputs), ("Outputs", outputs)):
        blocks += [f"{title}:", "\n".join(lines)] if lines else []
    return "\n\n".join(blocks) + "\n"


def manual(schemas: Json) -> str:
    nodes = sorted(pack_nodes(schemas).items(), key=lambda item: item[1]["category"])
    blocks = ["# Nodes\n\nEach entry is also the node's help page, behind its (i) button.\n"]
    for folder, members in groupby(nodes, lambda item: item[1]["category"]):
        blocks.append(f"## {folder.replace('/', ' > ')}\n")
        blocks += [f"{help_page(schema, '###')}\nNode id: `{key}`\n" for key, schema in members]
    return "\n".join(blocks)
