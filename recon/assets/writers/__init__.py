"""Changes to a glTF document, and the OBJ writer."""
