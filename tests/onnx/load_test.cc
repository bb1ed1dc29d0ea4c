// The models are those of tools/record_onnx.py.

#include <sheaf/sheaf.h>

#include "tests/files/bytes.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

constexpr Tolerance as_pytorch = {1e-5, 2e-6};

class LoadOnnx : public OnEachBackEnd {
 protected:
  static nn::OnnxModule model(const std::string& name) {
    nn::OnnxModule module = nn::load_onnx(fixture("files/" + name + ".onnx"));
    module.to(device());
    return module;
  }
  static TensorDict recorded(const std::string& name) {
    return load(fixture("files/onnx_outputs.safetensors"), {.device = device()}).child(name);
  }
};
INSTANTIATE_TEST_SUITE_P(Each, LoadOnnx, testing::Values(BackEnd::cpu, BackEnd::cuda), back_end_name);

constexpr const char* policies[] = {"mlp", "lstm", "gru", "pixels", "signal", "attention", "shifts", "decoder"};

TEST_P(LoadOnnx, EachPolicyGivesPyTorchsOutputsAtAnotherBatch) {
  for (const char* name : policies) {
    const nn::OnnxModule policy = model(name);
    const TensorDict expected = recorded(name);
    CapturedStep step(device(), [&](TensorDict& td) { policy(td); }, {.replay_on_cpu = true});
    for (int round = 0; round < 4; ++round) {
      const NoGrad no_grad;
      const TensorDict inputs = expected.select(policy.in_keys()),
                       td = round == 0 ? policy(TensorDict(inputs)) : step(TensorDict(inputs));
      for (const Key& key : policy.out_keys()) EXPECT_TRUE(is_close(td[key], expected[key], as_pytorch)) << name;
    }
    EXPECT_GT(step.replays(), 0) << name;
  }
}

TEST_P(LoadOnnx, EachPolicyCanBeTrainedFurtherAndExportedAgain) {
  const ScratchFolder folder;
  for (const char* name : policies) {
    SCOPED_TRACE(name);
    const nn::OnnxModule policy = model(name), original = nn::clone(policy);
    const TensorDict inputs = recorded(name).select(policy.in_keys());
    const auto loss = [&](const nn::OnnxModule& module) {
      return square(module(TensorDict(inputs))["out0"] - 1).mean();
    };
    optim::Adam adam(policy.parameters(), {.lr = 1e-2});
    for (int i = 0; i < 3; ++i) adam.zero_grad(), loss(policy).backward(), adam.step();
    EXPECT_LT(loss(policy).item<float>(), loss(original).item<float>());

    nn::save_onnx(policy, inputs, folder / "trained.onnx");
    const nn::OnnxModule again = nn::load_onnx(folder / "trained.onnx");
    again.to(device());
    EXPECT_TRUE(is_close(loss(again), loss(policy), as_pytorch));
  }
}

TEST_P(LoadOnnx, KeysAndParametersHaveTheFilesNames) {
  const nn::OnnxModule policy = model("mlp");
  EXPECT_EQ(policy.in_keys(), Keys{"in0"});
  EXPECT_EQ(policy.out_keys(), (Keys{"out0", "out1"}));
  EXPECT_EQ(policy.named_parameters()["parts.0.0.weight"].shape(), (Shape{8, 5}));
  EXPECT_EQ(policy.parameters().size(), 8U);
  EXPECT_EQ(model("pixels").buffers().size(), 2U);
  const TensorDict expected = recorded("mlp");
  EXPECT_TRUE(is_close(policy(expected["in0"])[1], expected["out1"], as_pytorch));
  EXPECT_TRUE(is_close(policy(arg("in0") = expected["in0"])[0], expected["out0"], as_pytorch));
  EXPECT_REFUSED(policy(zeros({1, 4}, here())), "in0", "[1, 4]", "f32 [1, 5]");
  EXPECT_REFUSED(policy(TensorDict({{"obs", zeros({1, 5})}})), "in0");
}

TEST_P(LoadOnnx, RowsStayApartAndOnlyWeightsAreTrained) {
  const nn::OnnxModule module = model("gated");
  const Tensor x = values({0, 0, 2, 9}).view({2, 2});
  for (const DType dtype : {DType::f32, DType::u8, DType::f64})
    EXPECT_TRUE(has_values(module(x.to(dtype)), {0, 0, 2, 3}));
  EXPECT_EQ(module.named_parameters().keys(), Keys{"w"});
  EXPECT_EQ(module.state_dict().keys().size(), 2U);
}

TEST_P(LoadOnnx, AStateHasItsBatchSecondButTimeIsNoBatch) {
  const nn::OnnxModule policy = model("lstm");
  const TensorDict expected = recorded("lstm");
  const Tensor obs = expected["in0"], h = expected["in1"], c = expected["in2"];
  EXPECT_TRUE(is_close(policy(obs, h, c)[1], expected["out1"], as_pytorch));
  EXPECT_REFUSED(policy(obs, h.transpose(0, 1), c.transpose(0, 1)), "in1", "[3, 2, 4]");
  EXPECT_REFUSED(policy(obs.narrow(0, 0, 1), h, c), "in1", "[2, 3, 4]");
  EXPECT_REFUSED(model("gru")(zeros({3, 8, 3}, here())), "in0", "[3, 8, 3]");
  EXPECT_REFUSED(model("attention")(zeros({1, 10, 3}, here())), "in0", "[1, 10, 3]");
}

TEST_P(LoadOnnx, BranchesAndLoopsFollowTheirInputs) {
  const nn::OnnxModule module = model("control");
  EXPECT_TRUE(has_values(module(values({1, 1}).view({1, 2})), {4, 4}));
  EXPECT_TRUE(has_values(module(values({1, 2}).view({1, 2})), {-4, -8}));
  EXPECT_TRUE(has_values(module(values({1, 0, 0}).view({1, 3})), {8, 0, 0}));
}

TEST(OnnxFile, OneErrorNamesAllMissingOps) {
  EXPECT_REFUSED(nn::load_onnx(fixture("files/unknown_ops.onnx")), "unknown_ops.onnx", "Det, com.example.Magic");
}

TEST(OnnxFile, ACutOneOrAnotherKindIsRefused) {
  const ScratchFolder folder;
  const auto load_model = [&](const std::string& bytes) {
    std::ofstream(folder / "given.onnx", std::ios::binary) << bytes;
    return nn::load_onnx(folder / "given.onnx");
  };
  const std::string bytes = contents(fixture("files/pixels.onnx"));
  for (std::size_t size = 0; size < bytes.size(); ++size)
    EXPECT_REFUSED(load_model(bytes.substr(0, size)), "given.onnx", "cut short") << size;
  EXPECT_REFUSED(load_model("version https://git-lfs.github.com/spec/v1\n"), "given.onnx", "git lfs pull");
  EXPECT_REFUSED(nn::load_onnx(fixture("files/weights.pt")), "use load");
  EXPECT_REFUSED(load(fixture("files/pixels.onnx")), "use nn::load_onnx");
}

TEST(OnnxFile, ExternalDataMustBeWholeAndInItsFolder) {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder / "model");
  const auto path = folder / "model/mlp.onnx";
  std::string bytes = contents(fixture("files/mlp.onnx"));
  std::ofstream(path, std::ios::binary) << bytes;
  EXPECT_REFUSED(nn::load_onnx(path), "mlp.onnx.data", "No such file");
  std::ofstream(folder / "model/mlp.onnx.data") << "short";
  EXPECT_REFUSED(nn::load_onnx(path), "mlp.onnx.data", "cut short");
  std::ofstream(folder / "model/mlp.onnx.data") << "version https://git-lfs.github.com/spec/v1\n";
  EXPECT_REFUSED(nn::load_onnx(path), "mlp.onnx.data", "git lfs pull");

  std::filesystem::copy_file(fixture("files/mlp.onnx.data"), folder / ".onnx.data");
  for (std::size_t at = 0; (at = bytes.find("mlp.onnx.data")) != std::string::npos;) bytes.replace(at, 3, "../");
  std::ofstream(path, std::ios::binary) << bytes;
  EXPECT_REFUSED(nn::load_onnx(path), "../.onnx.data", "folder");
}

}  // namespace
}  // namespace sheaf::test
