"""Users' mesh files. Every format becomes a glTF document, which keeps all that it came with."""
