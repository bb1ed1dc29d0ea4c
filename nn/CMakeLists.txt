sheaf_public_headers(include)

sheaf_layer(nn)
sheaf_unit(sheaf_nn nn.cc
  dist/categorical.cc dist/normal.cc
  keyed/dispatch.cc keyed/probabilistic.cc keyed/tensordict_module.cc
  modules/dropout.cc modules/embedding.cc modules/extractor.cc modules/init.cc modules/linear.cc
  modules/loading.cc modules/losses.cc modules/module.cc modules/nan_check.cc modules/normalization.cc
  modules/positive_scale.cc modules/recurrent.cc modules/running_norm.cc modules/sequential.cc
  optim/adam.cc optim/clip.cc optim/group.cc optim/optimizer.cc optim/pytorch_state.cc optim/sgd.cc)
# Apart, so that a program with a plain network does not link them.
sheaf_small_unit(sheaf_nn layers.cc
  dist/bernoulli.cc dist/beta.cc dist/multivariate_normal.cc
  modules/attention.cc modules/channel_norms.cc modules/convolution.cc modules/reshaping.cc
  optim/custom.cc optim/rmsprop.cc optim/schedules.cc)
sheaf_small_unit(sheaf_nn load_onnx.cc
  onnx/load/batches.cc onnx/load/elementwise.cc onnx/load/indexing.cc onnx/load/layers.cc onnx/load/node_call.cc
  onnx/load/onnx_module.cc onnx/load/plan.cc onnx/load/recurrent.cc onnx/load/reductions.cc onnx/load/resizing.cc
  onnx/load/roles.cc onnx/load/shapes.cc onnx/load/windows.cc)
sheaf_small_unit(sheaf_nn save_onnx.cc
  onnx/save/forms.cc onnx/save/map_forms.cc onnx/save/merge.cc onnx/save/save_onnx.cc onnx/save/sketch.cc
  onnx/save/tracer.cc onnx/save/views.cc)
