"""What all of the 3D side shares: cameras, views, images, meshes, rendering, jobs and errors."""
