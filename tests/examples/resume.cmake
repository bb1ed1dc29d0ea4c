# A run that stops and resumes must leave the same bytes as one that never stopped. PPO is the command, as a list.

function(train folder)
  execute_process(COMMAND ${PPO} --out ${WORK}/${folder} ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${WORK})
train(whole --seed 3 --steps 8192)
train(parts --seed 3 --steps 4096)
# With another seed, a run that ignored any part of the checkpoint would differ.
train(parts --seed 4 --steps 8192 --resume)
foreach(name checkpoint.safetensors policy.safetensors policy.onnx)
  file(SHA256 ${WORK}/whole/${name} expected)
  file(SHA256 ${WORK}/parts/${name} actual)
  if(NOT actual STREQUAL expected)
    message(FATAL_ERROR "The resumed run saved another ${name}")
  endif()
endforeach()
