"""The default size of a new mesh."""

FACE_COUNT = 20_000


TEXTURE_SIZE = 1024
