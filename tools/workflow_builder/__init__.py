"""The one source of the workflows, the blueprints and the node pages."""
