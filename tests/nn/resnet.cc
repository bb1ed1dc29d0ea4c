// ResNet-18 with timm's names, for tools/check_resnet.py.

#include <sheaf/sheaf.h>

#include <iostream>

namespace {

using namespace sheaf;

nn::Conv2d convolution(int in, int out, int kernel, int stride) {
  return {in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}};
}

struct Block : nn::Module {
  Block(int in, int out, int stride)
      : conv1(convolution(in, out, 3, stride)), conv2(convolution(out, out, 3, 1)), bn1(out), bn2(out) {
    if (stride > 1) downsample = {convolution(in, out, 1, stride), nn::BatchNorm2d(out)};
  }

  void members(nn::Members& member) override {
    member("conv1", conv1), member("bn1", bn1), member("conv2", conv2), member("bn2", bn2),
        member("downsample", downsample);
  }

  Tensor operator()(const Tensor& x) const { return relu(bn2(conv2(relu(bn1(conv1(x))))) + downsample(x)); }

  nn::Conv2d conv1, conv2;
  nn::BatchNorm2d bn1, bn2;
  nn::Sequential downsample;
};

struct ResNet18 : nn::Module {
  ResNet18() {
    for (int in = 64, out = 64; out <= 512; in = out, out *= 2)
      layers.emplace_back(Block(in, out, out / in), Block(out, out, 1));
  }

  void members(nn::Members& member) override {
    member("conv1", conv1), member("bn1", bn1), member("fc", fc);
    for (std::size_t i = 0; i < layers.size(); ++i) member("layer" + std::to_string(i + 1), layers[i]);
  }

  Tensor operator()(const Tensor& images) const {
    Tensor x = max_pool2d(relu(bn1(conv1(images))), 3, {.stride = 2, .padding = 1});
    for (const nn::Sequential& layer : layers) x = layer(x);
    return fc(adaptive_avg_pool2d(x, 1).flatten(1));
  }

  nn::Conv2d conv1 = convolution(3, 64, 7, 2);
  nn::BatchNorm2d bn1{64};
  std::vector<nn::Sequential> layers;
  nn::Linear fc{512, 1000};
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) throw Error("usage: resnet WEIGHTS IMAGES RESULTS DEVICE");
  const ResNet18 network;
  network.load_state_dict(load(argv[1]));
  network.to(Device(argv[4]));
  network.eval();
  const NoGrad no_grad;
  save(TensorDict({{"logits", network(load(argv[2])["images"].to(Device(argv[4])))}}), argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
