"""From users' pictures to posed views: cut-outs, grids, normal maps and cameras."""
