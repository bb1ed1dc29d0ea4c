// The files are those of tools/record_torch_files.py.

#include <sheaf/sheaf.h>

#include <cmath>

#include "tests/files/bytes.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

using namespace std::string_literals;

SHEAF_SUITE_ON_EACH_BACK_END(TorchFiles);

std::string torch_file(const std::string& name) { return fixture("files/" + name); }

struct Policy : nn::Module {
  nn::Sequential body{nn::Linear(3, 4), nn::Tanh(), nn::Linear(4, 2)};
  Tensor scale = zeros({2});

  void members(nn::Members& member) override { member("body", body), member("scale", scale); }
  Tensor operator()(const Tensor& x) const { return Tensor(body(x)) * scale; }
};

/// A file in the old format, with this pickle as its contents and no storages.
std::string legacy_with(const std::string& opcodes) {
  return "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\2N.\x80\2N.\x80\2" + opcodes + ".\x80\2].";
}

TEST_P(TorchFiles, ACheckpointLoadsInEachFormatAndProtocol) {
  const Tensor grid = arange(24, here()).view({2, 3, 4});
  for (const char* name : {"zip_2.pt", "zip_3.pt", "zip_4.pt", "zip_5.pt", "legacy_2.pt", "legacy_5.pt"}) {
    SCOPED_TRACE(name);
    const TensorDict td = load(torch_file(name), {.device = device()});
    EXPECT_EQ(td["grid"].device(), device());
    EXPECT_TRUE(is_close(td["views/turned"], grid.permute({2, 0, 1})));
    EXPECT_TRUE(has_values(td["views/part"], {13, 15, 17, 19, 21, 23}));
    EXPECT_TRUE(has_values(td["views/spread"], {0, 0, 0}));
    for (const auto& [type, tensor] : td.child("types").items())
      EXPECT_TRUE(has_values(tensor, {0, 1, type == "bool" ? 1.0 : 100.0})) << type;
    EXPECT_EQ(td["types/bfloat16"].dtype(), DType::bf16);
    EXPECT_EQ(td["types/int8"].dtype(), DType::i32);
    EXPECT_TRUE(is_close(td["parameter"], scalar(2.5F)));
    EXPECT_EQ(td["empty"].shape(), (Shape{0, 4}));
    EXPECT_TRUE(is_close(td["numpy/array"], grid));
    EXPECT_EQ(td.get("numpy/real"), 1.5);
    EXPECT_EQ(td.get("numpy/integer"), -7);
    const TensorDict plain = {{"7", "größe"},    {"big", std::int64_t{1} << 40}, {"real", 0.25}, {"flag", true},
                              {"nothing", none}, {"size", Tuple::of(2, 3, 4)}};
    EXPECT_EQ(td.get("plain"), plain);
    EXPECT_EQ(td.get("list"), List::of(ones({2}, here()), 3));
    EXPECT_EQ(td.get("settings/gamma"), 0.99);
    EXPECT_EQ(td.get("point"), Tuple::of(1, 2));
    EXPECT_EQ(td.get("loop"), List::of(1, "<reference to what contains it>"));

    td["grid"].add_(100);
    EXPECT_EQ(td["views/part"][0][0].item<float>(), 113);
  }
  EXPECT_TRUE(is_close(load(torch_file("from_gpu.pt"))["grid"], grid));
  EXPECT_TRUE(is_close(load(torch_file("tensor.pt"))["arr_0"], grid));
}

TEST(TorchFile, WhatIsNotDataSaysWhatItWas) {
  const TensorDict others = load(torch_file("zip_4.pt")).child("others");
  EXPECT_EQ(others.get("command"), "<pickled builtins.print(this was run)>");
  EXPECT_EQ(others.get("path"), "<pickled pathlib.PurePosixPath(a)>");
  EXPECT_NE(others.get("complex").as<std::string>().find("Complex"), std::string::npos);
  const TensorDict arrays = load(torch_file("objects.npz"));
  EXPECT_EQ(arrays.get("infos"), "<pickled object array of shape [2]>");
  EXPECT_EQ(arrays["x"].numel(), 24);
}

TEST(TorchFile, OddEntriesDoNotCostTheRest) {
  const TensorDict td = load(torch_file("extras.pt"));
  EXPECT_EQ(td["grid"].numel(), 24);
  EXPECT_EQ(td.get("friends")[11], "<reference to an earlier entry>");
  EXPECT_TRUE(td.contains("chain/next/next"));
  EXPECT_TRUE(td.get("seed").is<std::string>() && td.get("axes").is<std::string>());
  EXPECT_EQ(td.child("rows").batch_size(), Shape{2});
  EXPECT_TRUE(is_close(td["rows/next/grid"], td["grid"]));
  optim::Adam adam({ones({1}, {.requires_grad = true})});
  EXPECT_REFUSED(adam.load_state_dict(td.child("radam")), "another algorithm");
}

TEST(TorchFile, WhatLoadsCanBeSaved) {
  const ScratchFolder folder;
  for (const char* name : {"zip_2.pt", "agent.zip"}) {
    const TensorDict td = load(torch_file(name));
    save(td, folder / "again");
    EXPECT_EQ(Value(load(folder / "again")), td) << name;
  }
}

TEST_P(TorchFiles, WeightsComeFromModulesScriptsZipsAndShards) {
  const TensorDict expected = load(torch_file("policy_outputs.safetensors"), {.device = device()});
  for (const std::string name : {"module.pt", "scripted.pt", "traced.pt", "agent.zip", "shards.index"}) {
    const Policy policy;
    policy.to(device());
    const TensorDict td = load(torch_file(name));
    policy.load_state_dict(name == "agent.zip" ? td.child("policy") : td);
    EXPECT_TRUE(is_close(policy(expected["obs"]), expected["action"], {1e-5, 1e-6})) << name;
  }
  const TensorDict agent = load(torch_file("agent.zip"));
  EXPECT_EQ(agent.get("data/gamma"), 0.99);
  EXPECT_EQ(agent.get("data/space/high"), double{INFINITY});
}

TEST_P(TorchFiles, AdamGoesOnFromPyTorchsState) {
  const TensorDict agent = load(torch_file("agent.zip")), state = agent.child("policy.optimizer"),
                   expected = load(torch_file("policy_outputs.safetensors"), {.device = device()});
  const Policy policy;
  policy.to(device());
  policy.load_state_dict(agent.child("policy"));
  optim::Adam adam(policy.body.at<nn::Linear>(0).parameters());
  EXPECT_REFUSED(adam.load_state_dict(state), "has 1 groups", "has 2");
  adam.add_param_group(policy.body.at<nn::Linear>(2).parameters(), {});
  adam.load_state_dict(state);
  for (int i = 0; i < 3; ++i) adam.zero_grad(), square(policy(expected["obs"])).mean().backward(), adam.step();
  EXPECT_TRUE(is_close(policy(expected["obs"]), expected["later"], {1e-5, 1e-6}));

  optim::SGD sgd(policy.body.at<nn::Linear>(0).parameters(), {.lr = 1});
  sgd.add_param_group(policy.body.at<nn::Linear>(2).parameters(), {.lr = 1});
  EXPECT_REFUSED(sgd.load_state_dict(state), "another algorithm");
}

TEST(TorchFile, LimitsRefuseQuickly) {
  std::string deep(100, ']'), doubling = "]";
  deep.append(99, 'a');
  // Each round makes a pair of the last, twice over.
  for (int i = 0; i < 60; ++i) doubling += "2\x86";
  EXPECT_EQ(load_bytes(legacy_with("]]a")).get("0"), List());
  EXPECT_REFUSED(load_bytes(legacy_with(deep)), "given.bin", "nests more than 64");
  EXPECT_REFUSED(load_bytes(legacy_with(doubling)), "shared references");
  const std::string long_text = "X\0\0\x10\0"s + std::string(1 << 20, 'x');
  EXPECT_REFUSED(load_bytes(legacy_with(long_text + doubling + "\x86")), "100,000 more values");
  EXPECT_REFUSED(load_bytes(legacy_with(long_text + doubling.substr(1))), "16 times as much text");
  EXPECT_REFUSED(load_bytes(legacy_with("X\xff\xff\xff\x7f")), "cut short");
  EXPECT_REFUSED(load_bytes(legacy_with("h\5")), "damaged");
}

TEST(TorchFile, ACutOrDamagedOneIsRefused) {
  for (const char* name : {"legacy.pt", "weights.pt"}) {
    const std::string bytes = contents(torch_file(name));
    for (std::size_t size = 0; size < bytes.size(); size += 3)
      EXPECT_REFUSED(load_bytes(bytes.substr(0, size)), "given.bin", "cut short") << name << " at " << size;
  }
  std::string bytes = contents(torch_file("weights.pt"));
  // The bits of the last element, 23.
  bytes[bytes.find("\0\0\xb8\x41"s)] = 1;
  EXPECT_REFUSED(load_bytes(bytes), "given.bin", "data/0", "CRC");
  EXPECT_REFUSED(load_bytes("version https://git-lfs.github.com/spec/v1\n"), "given.bin", "git lfs pull");
}

TEST(Shards, AnIndexReachesOnlyIntoItsOwnFolder) {
  const ScratchFolder folder;
  std::filesystem::create_directories(folder / "model/parts");
  for (const char* name : {"outside", "model/parts/inside"}) save({{"w", ones({2})}}, folder / name);
  std::filesystem::create_symlink(folder / "outside", folder / "model/link");
  const auto load_from = [&](const std::string& shard) {
    std::ofstream(folder / "model/index.json") << "\xef\xbb\xbf{\r\n\"weight_map\": {\"w\": \"" << shard << "\"}}";
    return load(folder / "model/index.json");
  };
  EXPECT_TRUE(has_values(load_from("parts/inside")["w"], {1, 1}));
  for (const std::string& shard : {"../outside"s, "link"s, (folder / "outside").string()})
    EXPECT_REFUSED(load_from(shard), "index.json", shard, "folder");
  EXPECT_REFUSED(load_from("absent"), "absent", "No such file");
  EXPECT_REFUSED(load_from("index.json"), "JSON, where tensors should be");
}

TEST(AnyFile, CanBeDescribed) {
  EXPECT_EQ(describe_file(torch_file("objects.npz")),
            "x: f32 [2, 3, 4]\ninfos: \"<pickled object array of shape [2]>\"\n");
  EXPECT_NE(describe_file(torch_file("agent.zip")).find("policy.optimizer/state/0/exp_avg: f32 [4, 3]\n"),
            std::string::npos);
  EXPECT_EQ(describe_file(torch_file("unknown_ops.onnx")),
            "ONNX model, opset 17\ninput x: f32 [1, 2]\noutput y: f32 [1, 2]\nop Det: 1\nop Relu: 1\nop "
            "com.example.Magic: 1\n");
  const ScratchFolder folder;
  save({{"a\n\x1b", "b"}}, folder / "odd");
  EXPECT_EQ(describe_file(folder / "odd"), "a\\n\\u001b: \"b\"\n");
}

}  // namespace
}  // namespace sheaf::test
