"""The 3D Adapter's step, with its solvers, schedule, curves and conditioning."""
