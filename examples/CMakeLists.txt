foreach(example elementwise mlp convnet gru ctc autoencoder)
  kiln_program(${example} examples ${example}.cpp USES kiln-engine)
endforeach()
