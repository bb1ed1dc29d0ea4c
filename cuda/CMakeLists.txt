sheaf_layer(no_cuda ${PROJECT_SOURCE_DIR}/core/backend/no_cuda.cc)
