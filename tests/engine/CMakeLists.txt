kiln_test(engine oracle.cpp graph_test.cpp table_test.cpp function_test.cpp USES kiln-engine-core)
