kiln_program(elementwise examples elementwise.cpp USES kiln-engine)
