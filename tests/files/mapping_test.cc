#include <sheaf/autograd.h>

#include "tests/files/bytes.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(MappedFiles);

bool is_mapped(const std::filesystem::path& path) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(std::filesystem::canonical(path).string()) != std::string::npos) return true;
  }
  return false;
}

TEST_P(MappedFiles, HoldTheSameValues) {
  for (const char* name : {"version_1.safetensors", "foreign.safetensors", "files/unaligned.safetensors",
                           "files/several.npy", "files/fortran.npy", "files/version_1.npy", "files/stored.npz"}) {
    const TensorDict mapped = load(fixture(name), {.device = device(), .mmap = true});
    EXPECT_EQ(Value(mapped), load(fixture(name))) << name;
    EXPECT_EQ(to_string(mapped), to_string(load(fixture(name), {.device = device()}))) << name;
  }
}

TEST(MappedFile, LastsAsLongAsAnyOfItsTensors) {
  const ScratchFolder folder;
  save({{"x", arange(3.0)}, {"y", ones({2})}}, folder / "f");
  std::filesystem::copy_file(fixture("files/version_1.npy"), folder / "g");
  for (const auto& [name, key] : {std::pair("f", "x"), {"g", "arr_0"}}) {
    Tensor view = load(folder / name, {.mmap = true})[key].flatten()[2];
    EXPECT_TRUE(is_mapped(folder / name));
    EXPECT_TRUE(has_values(view, {2}));
    view = Tensor();
    EXPECT_FALSE(is_mapped(folder / name));
  }
}

TEST(MappedFile, WritesStayInMemory) {
  const ScratchFolder folder;
  save({{"x", arange(3.0)}, {"y", ones({3})}}, folder / "f");
  std::filesystem::permissions(folder / "f", std::filesystem::perms::owner_read);
  const std::string before = contents(folder / "f");
  const TensorDict td = load(folder / "f", {.mmap = true});
  const Tensor weight = ones({3}, {.requires_grad = true}), loss = (weight * td["y"]).sum();
  td["x"].add_(10);
  EXPECT_TRUE(has_values(td["x"], {10, 11, 12}));
  EXPECT_EQ(contents(folder / "f"), before);
  loss.backward();  // The write to "x" is no change to "y".
  EXPECT_TRUE(has_values(weight.grad(), {1, 1, 1}));
}

TEST(MappedFile, MayBeSavedOver) {
  const ScratchFolder folder;
  save({{"x", arange(5000.0)}}, folder / "f");
  const TensorDict td = load(folder / "f", {.mmap = true});
  save(td, folder / "f");
  EXPECT_TRUE(is_close(load(folder / "f")["x"], arange(5000.0)));
  save({}, folder / "f");
  EXPECT_TRUE(is_close(td["x"], arange(5000.0)));
}

}  // namespace
}  // namespace sheaf::test
