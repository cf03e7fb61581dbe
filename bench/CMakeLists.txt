kiln_program(bench-kernels bench kernels.cpp USES kiln-engine)
