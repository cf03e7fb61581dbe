kiln_program(bench-kernels bench kernels.cpp USES kiln-engine)
kiln_program(bench-hits bench hits.cpp USES kiln_client kiln_cache)
