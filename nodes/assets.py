"""Nodes between our assets and the host's own 3D types."""

from pathlib import Path
from typing import Any

from comfy_api.latest import Types, io

from ..adapters.host.execution import first_mesh, node_job
from ..recon.assets.formats import FRONT_AXES, NO_FRONT, UP_AXES, axes
from ..recon.core.errors import InputError
from .sockets import AssetSocket, Folder, notice_output


def axis_inputs() -> list[Any]:
    return [
        io.Combo.Input(
            "front",
            [NO_FRONT, *FRONT_AXES],
            tooltip="The axis of the file that the object faces. With one, views are told "
            "whether they show its side or its back, and the front counts for more.",
        ),
        io.Combo.Input("up", list(UP_AXES), tooltip="The axis of the file that points up."),
    ]


def loaded(asset: Any) -> io.NodeOutput:
    return io.NodeOutput(asset, ui=notice_output(asset.notice) if asset.notice else None)


class ImportAsset(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        files = [
            io.File3DAny,
            io.File3DGLB,
            io.File3DGLTF,
            io.File3DOBJ,
            io.File3DFBX,
            io.File3DSTL,
            io.File3DPLY,
        ]
        return io.Schema(
            node_id="MVEditImportAsset",
            display_name="Asset from Mesh",
            category=Folder.LOAD,
            description="Takes a mesh or a 3D file from another node, such as Hunyuan3D's or Load 3D.",
            inputs=[
                io.MultiType.Input("source", [io.Mesh, *files], tooltip="One mesh or file."),
                *axis_inputs(),
            ],
            outputs=[AssetSocket.Output(display_name="asset", tooltip="For the loop.")],
        )

    @classmethod
    def execute(cls, source: Any, front: str, up: str) -> io.NodeOutput:
        from ..recon.assets.asset import Asset
        from ..recon.assets.plain_mesh import PlainMesh
        from ..recon.assets.readers.load import load_asset, read_document

        if isinstance(source, Types.File3D):
            if source.is_disk_backed:
                return loaded(load_asset(Path(source.get_source()), *axes(up, front)))
            document = read_document(source.get_bytes(), f"mesh.{source.format or 'glb'}")
        elif len(source.vertices) == 1:
            document = PlainMesh(*first_mesh(source)).to_document()
        else:
            raise InputError(f"Got a batch of {len(source.vertices)} meshes. Edit one at a time.")
        return loaded(Asset.of(document, *axes(up, front)))


class AssetToMesh(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditAssetToMesh",
            display_name="Asset to Mesh",
            category=Folder.SAVE,
            description="Gives ComfyUI's MESH: one surface with one texture, and no rig or other maps.",
            inputs=[AssetSocket.Input("asset", tooltip="From Export GLB or a loader.")],
            outputs=[
                io.Mesh.Output(display_name="mesh", tooltip="For ComfyUI's own 3D nodes."),
                io.Image.Output(display_name="texture", tooltip="The mesh's colour."),
            ],
        )

    @classmethod
    def execute(cls, asset: Any) -> io.NodeOutput:
        from ..recon.assets.plain_mesh import PlainMesh

        plain = PlainMesh.of(asset, node_job())
        assert plain.uvs is not None and plain.texture is not None
        mesh = Types.MESH(
            plain.vertices[None], plain.faces[None], plain.uvs[None], texture=plain.texture[None]
        )
        return io.NodeOutput(mesh, plain.texture[None])


NODES = [ImportAsset, AssetToMesh]
