"""The diffusion side: the 3D Adapter step, its schedules and its solvers."""
