"""Eq. 4 for a new mesh: the field, the NeRF, DMTet, their losses and their recipes."""
