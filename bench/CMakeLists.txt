kiln_program(bench-kernels bench kernels.cpp USES kiln-engine)
kiln_program(bench-hits bench hits.cpp USES kiln_client kiln_cache)
kiln_program(bench-engine-worker bench engine_worker.cpp USES kiln-engine)
kiln_program(bench-graphs bench graphs.cpp USES kiln-engine)
