"""The cost model against single kernels. docs/kernels.md gives the method."""
