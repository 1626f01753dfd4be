"""Text FBX files, whose unit is the centimetre."""

import base64


def _array(name, values):
    return f"{name}: *{len(values)} {{\n a: {','.join(map(str, values))}\n}}\n"


def fbx_card(half=1, picture="paint.png", content=None, tiling=1, objects="", connections=""):
    """A textured square that faces +Z. Its geometry is object 1, and its node object 2."""
    embedded = f'Content: ,\n "{base64.b64encode(content).decode()}"' if content else ""
    corners = [half * c for c in (-1, -1, 0, 1, -1, 0, 1, 1, 0, -1, 1, 0)]
    return f"""; FBX 7.4.0 project file
FBXHeaderExtension: {{
FBXVersion: 7400
}}
GlobalSettings: {{
Properties70: {{
P: "UnitScaleFactor", "double", "Number", "",1
}}
}}
Objects: {{
Geometry: 1, "Geometry::card", "Mesh" {{
{_array("Vertices", corners)}{_array("PolygonVertexIndex", [0, 1, 2, -4])}
LayerElementUV: 0 {{
MappingInformationType: "ByPolygonVertex"
ReferenceInformationType: "Direct"
{_array("UV", [0, 0, 1, 0, 1, 1, 0, 1])}}}
}}
Model: 2, "Model::card", "Mesh" {{
}}
Material: 3, "Material::paint", "" {{
ShadingModel: "lambert"
}}
Video: 4, "Video::paint", "Clip" {{
RelativeFilename: "{picture}"
{embedded}
}}
Texture: 5, "Texture::paint", "" {{
Properties70: {{
P: "Scaling", "Vector", "", "A",{tiling},{tiling},1
}}
RelativeFilename: "{picture}"
}}
{objects}}}
Connections: {{
C: "OO",2,0
C: "OO",1,2
C: "OO",3,2
C: "OP",5,3, "DiffuseColor"
C: "OO",4,5
{connections}}}
""".encode()


def fbx_rigged_card():
    """A card of 2 m, with its top edge on a bone. In one second a blend shape lifts a corner by 50 cm."""
    identity = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]
    objects = f"""Model: 10, "Model::bone", "LimbNode" {{
}}
Deformer: 11, "Deformer::skin", "Skin" {{
}}
Deformer: 12, "SubDeformer::bone", "Cluster" {{
{_array("Indexes", [2, 3])}{_array("Weights", [1, 1])}
{_array("Transform", identity)}{_array("TransformLink", identity)}}}
Deformer: 20, "Deformer::face", "BlendShape" {{
}}
Deformer: 21, "SubDeformer::smile", "BlendShapeChannel" {{
DeformPercent: 0
{_array("FullWeights", [100])}}}
Geometry: 22, "Geometry::smile", "Shape" {{
{_array("Indexes", [1])}{_array("Vertices", [0, 0, 50])}}}
AnimationStack: 30, "AnimStack::grin", "" {{
}}
AnimationLayer: 31, "AnimLayer::base", "" {{
}}
AnimationCurveNode: 32, "AnimCurveNode::DeformPercent", "" {{
}}
AnimationCurve: 33, "AnimCurve::", "" {{
{_array("KeyTime", [0, 46186158000])}{_array("KeyValueFloat", [0, 100])}
{_array("KeyAttrFlags", [4])}{_array("KeyAttrDataFloat", [0] * 4)}{_array("KeyAttrRefCount", [2])}}}
"""
    links = (10, 0), (11, 1), (12, 11), (10, 12), (20, 1), (21, 20), (22, 21), (31, 30), (32, 31)
    connections = "".join(f'C: "OO",{a},{b}\n' for a, b in links)
    connections += 'C: "OP",32,21, "DeformPercent"\nC: "OP",33,32, "d|DeformPercent"\n'
    return fbx_card(100, objects=objects, connections=connections)
