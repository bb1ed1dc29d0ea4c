#include <sheaf/files.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>

#include "tests/files/bytes.h"
#include "tests/support/properties.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Files);

std::string file_with(const std::string& header, const std::string& data = "") {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

/// All that the format holds. tests/fixtures/version_1.safetensors is this, saved.
TensorDict everything() {
  const Tensor tied = arange(2.0);
  TensorDict td(
      {{"z", arange(6, {.dtype = DType::bf16}).view({3, 2}).t()},
       {"flags", tied > 0},
       {"w", tied},
       {"next/w", tied},
       {"wide", TensorDict({{"empty", zeros({2, 0, 4}, {.dtype = DType::i32})}}, {2, 0})},
       {"hollow", TensorDict({}, {2})},
       {"__metadata__", ones({2}, {.dtype = DType::u8})},
       {"notes", Tuple::of(none, true, -3, 2.0, -INFINITY, "größe \"=1\"\n", List::of(Dict{{"a/b", scalar(1.5)}}))}},
      {2});
  return td.set_rows("id", List::of("p", 7));
}

void expect_everything(const TensorDict& td) {
  EXPECT_EQ(Value(td), everything());
  EXPECT_EQ(to_string(td.cpu()), to_string(everything()));  // The order and the types.
  EXPECT_TRUE(td["w"].is_same(td["next/w"]));
  EXPECT_EQ(td[1].get("id"), 7);
}

TEST_P(Files, ATensorDictRoundTripsWhole) {
  const ScratchFolder folder;
  save(everything(), folder / "größe.SAFETENSORS", {.metadata = {{"by", "me"}}});
  const TensorDict loaded = load(folder / "größe.SAFETENSORS", {.device = device()});
  expect_everything(loaded);
  EXPECT_EQ(loaded["z"].device(), device());
  EXPECT_EQ(load_metadata(folder / "größe.SAFETENSORS"), Metadata({{"by", "me"}}));
  save(loaded, folder / "again", {.metadata = {{"by", "me"}}});
  EXPECT_EQ(contents(folder / "again"), contents(folder / "größe.SAFETENSORS"));
}

TEST_P(Files, AnyTreeRoundTrips) {
  const ScratchFolder folder;
  check_property([&] {
    const TensorDict td = any_tensordict(any_shape(0, 2), device());
    save(td, folder / "tree");
    require_equal(load(folder / "tree"), td);
  });
}

TEST(SavedFiles, Version1StillLoads) { expect_everything(load(fixture("version_1.safetensors"))); }

TEST(SavedFiles, AreRowMajorAndMayHoldOnlyMetadata) {
  const ScratchFolder folder;
  save(TensorDict({{"x", arange(6, {.dtype = DType::u8}).view({2, 3}).t()}}), folder / "f");
  EXPECT_TRUE(contents(folder / "f").ends_with(std::string("\0\3\1\4\2\5", 6)));
  EXPECT_NE(contents(folder / "f").find(R"("shape":[3,2])"), std::string::npos);
  save({}, folder / "f", {.metadata = {{"k", "v"}}});
  EXPECT_TRUE(load(folder / "f").empty());
  EXPECT_EQ(load_metadata(folder / "f"), Metadata({{"k", "v"}}));
}

TEST(SavedFiles, FromPythonLoadAndSurviveSaving) {
  const TensorDict td = load(fixture("foreign.safetensors"));
  for (const char* name :
       {"uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float64"}) {
    EXPECT_TRUE(has_values(td[name], {0, 1, 100})) << name;
  }
  EXPECT_TRUE(has_values(td["bool"], {0, 1, 1}) && has_values(td["negative"], {-128, -1}) &&
              has_values(td["a/b"], {2.5}));
  EXPECT_EQ(td["größe"].shape(), Shape({0, 4}));
  EXPECT_EQ(td["größe"].dtype(), DType::i32);
  const ScratchFolder folder;
  save(td, folder / "f");
  EXPECT_TRUE(has_values(load(folder / "f")["/odd//name"], {1}));
}

TEST(SavedFiles, FaultsAreNamed) {
  const auto entry = [](const std::string& name, const std::string& type, const std::string& shape,
                        const std::string& offsets) {
    return '"' + name + R"(":{"dtype":")" + type + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  const std::string x = entry("x", "U8", "[2]", "[0,2]");
  EXPECT_TRUE(has_values(load_bytes(file_with("{" + x + "}", "\1\2"))["x"], {1, 2}));
  EXPECT_TRUE(has_values(load_bytes(file_with("{" + entry("x", "BOOL", "[1]", "[0,1]") + "}", "\7"))["x"], {1}));
  const std::pair<std::string, const char*> faults[] = {
      {"", "only 0 bytes"},
      {"version https://git-lfs", "git lfs pull"},
      {"just some text", "not a safetensors, .npy or .npz file"},
      {std::string(8, '\x7f') + "{}", "over the limit"},
      {file_with("{" + x + "}").substr(0, 20), "cut short"},
      {file_with("{" + x + "}", "\1"), "cut short"},
      {file_with("{" + x + "}", "\1\2\3"), "1 stray bytes"},
      {file_with("{" + x), "not valid JSON"},
      {file_with("{" + x + "," + x + "}", "\1\2"), "\"x\" twice"},
      {file_with("{" + x + "," + entry("y", "U8", "[2]", "[1,3]") + "}", "\1\2\3"), "\"y\" starts at byte 1"},
      {file_with("{" + x + "," + entry("x/y", "U8", "[0]", "[2,2]") + "}", "\1\2"), "x/y"},
      {file_with("{" + entry("x", "F32", "[2]", "[0,2]") + "}", "\1\2"), "takes 8 bytes"},
      {file_with("{" + entry("x", "F8_E5M2", "[2]", "[0,2]") + "}", "\1\2"), "F8_E5M2"},
      {file_with("{" + entry("x", "U8", "[-2]", "[0,2]") + "}", "\1\2"), "-2 is not a size"},
      {file_with("{" + entry("x", "U8", "[4294967296,4294967296]", "[0,0]") + "}"), "2^56"},
      {file_with("{" + entry("x", "U64", "[1]", "[0,8]") + "}", std::string(8, '\xff')), "does not fit i64"},
      {file_with(R"({"x":3})"), "needs a dtype"},
      {file_with(R"({"x":)" + std::string(100'000, '[')), "nests more than"},
      {file_with(R"({"__metadata__":{"k":1}})"), "not a string"},
      {file_with(R"({"__metadata__":{"sheaf":"{\"version\":2}"}})"), "version 2"},
      {file_with(R"({"__metadata__":{"sheaf":"{\"version\":1,\"root\":[]}"}})"), "damaged"},
  };
  for (const auto& fault : faults) EXPECT_REFUSED(load_bytes(fault.first), "given.bin", fault.second);
  EXPECT_REFUSED(load("/no/such/file"), "/no/such/file", "No such file");
  EXPECT_REFUSED(load("/"), "a folder");
}

TEST(SavedFiles, AFailedSaveLeavesThePreviousFile) {
  const ScratchFolder folder;
  save(everything(), folder / "f");
  EXPECT_REFUSED(save(TensorDict({{"text", "\xff"}}), folder / "f"), "UTF-8", "text");
  EXPECT_REFUSED(save({}, folder / "f", {.metadata = {{"sheaf", ""}}}), "reserved");
  EXPECT_REFUSED(save({}, folder / "absent/f"), "absent/f", "No such file");

  // As good as a full disk.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small = {10'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto outcome = refuses([&] { save(TensorDict({{"x", zeros({100'000})}}), folder / "f"); }, {"cannot write"});
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(outcome);
  expect_everything(load(folder / "f"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / ""), {}), 1);
}

}  // namespace
}  // namespace sheaf::test
