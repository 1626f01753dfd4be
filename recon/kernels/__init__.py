"""NVIDIA Warp kernels, written once for CUDA and the CPU, behind plain tensor functions."""
