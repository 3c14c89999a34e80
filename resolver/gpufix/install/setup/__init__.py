"""`gpufix setup`: from a clone to a project that starts."""
