sheaf_public_headers(include)

sheaf_layer(nn)
sheaf_unit(sheaf_nn nn.cc
  dist/categorical.cc dist/normal.cc
  keyed/dispatch.cc keyed/probabilistic.cc keyed/tensordict_module.cc
  modules/dropout.cc modules/embedding.cc modules/extractor.cc modules/init.cc modules/linear.cc
  modules/loading.cc modules/losses.cc modules/module.cc modules/nan_check.cc modules/normalization.cc
  modules/positive_scale.cc modules/recurrent.cc modules/running_norm.cc modules/sequential.cc
  optim/adam.cc optim/clip.cc optim/group.cc optim/optimizer.cc optim/sgd.cc)
# Apart, so that a program with a plain network does not link them.
sheaf_unit(sheaf_nn layers.cc
  dist/bernoulli.cc dist/beta.cc dist/multivariate_normal.cc
  modules/attention.cc modules/channel_norms.cc modules/convolution.cc modules/reshaping.cc
  optim/custom.cc optim/rmsprop.cc optim/schedules.cc)
