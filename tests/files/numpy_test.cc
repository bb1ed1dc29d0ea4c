// The fixtures are from tools/record_files.py.

#include <cfloat>

#include "tests/files/bytes.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

using namespace std::string_literals;

SHEAF_SUITE_ON_EACH_BACK_END(NumpyFiles);

std::string given(const std::string& name) { return fixture("files/" + name); }

testing::AssertionResult is_grid(const Tensor& x) {
  if (!x.is_contiguous()) return testing::AssertionFailure() << "it is not contiguous";
  return is_close(x, arange(24.0).view({2, 3, 4}), {0, 0});
}

std::string header_with(const std::string& type, const std::string& shape, const std::string& order = "False") {
  return "{'descr': '" + type + "', 'fortran_order': " + order + ", 'shape': " + shape + ", }";
}

TEST_P(NumpyFiles, EveryTypeOrderAndShapeLoads) {
  const std::tuple<const char*, DType, std::int64_t, std::int64_t> integers[] = {
      {"b1", DType::boolean, 0, 1},      {"u1", DType::u8, 0, 255},
      {"i1", DType::i32, -128, 127},     {"i2", DType::i32, -32768, 32767},
      {"u2", DType::i32, 0, 65535},      {"i4", DType::i32, INT32_MIN, INT32_MAX},
      {"u4", DType::i64, 0, UINT32_MAX}, {"i8", DType::i64, INT64_MIN, INT64_MAX},
      {"u8", DType::i64, 0, INT64_MAX}};
  const std::tuple<const char*, DType, double> reals[] = {
      {"f2", DType::f16, 65504}, {"f4", DType::f32, FLT_MAX}, {"f8", DType::f64, DBL_MAX}};
  for (const char* name : {"stored.npz", "compressed.npz"}) {
    const TensorDict td = load(given(name), {.device = device()});
    for (const TensorDict& part : {td, td.child("big")}) {
      for (const auto& [key, dtype, lowest, highest] : integers) {
        EXPECT_EQ(part[key].dtype(), dtype) << key;
        EXPECT_EQ(part[key].to_vector<std::int64_t>(), std::vector<std::int64_t>({lowest, 1, highest})) << key;
      }
      for (const auto& [key, dtype, highest] : reals) {
        EXPECT_EQ(part[key].dtype(), dtype) << key;
        EXPECT_TRUE(has_values(part[key], {-2.5, 1, highest}, {0, 0})) << key;
      }
      EXPECT_TRUE(is_grid(part["fortran"]));
      EXPECT_EQ(part["fortran"].device(), device());
    }
    EXPECT_TRUE(is_close(td["scalar"], scalar(2.5)));
    EXPECT_EQ(td["größe"].shape(), Shape({0, 4}));
    EXPECT_EQ(td.get("name"), "Pendel ü€😀");
    EXPECT_EQ(td.get("labels"), List::of("a", "", "größe"));
    EXPECT_EQ(td.get("raw"), "xy");
  }
}

TEST(Npz, ArchivesOfEveryKindLoad) {
  EXPECT_NE(contents(given("zip64.npz")).find("PK\6\6"), std::string::npos);
  const TensorDict zip64 = load(given("zip64.npz"));
  EXPECT_TRUE(is_grid(zip64["arr_0"]) && is_grid(zip64["second"]));
  const TensorDict repacked = load(given("repacked.npz"));
  EXPECT_TRUE(is_grid(repacked["run/grid"]));
  EXPECT_EQ(repacked.keys().size(), 1);
  EXPECT_TRUE(load(given("empty.npz")).empty());
  EXPECT_TRUE(load_metadata(given("stored.npz")).empty());
}

TEST(Npy, EveryVersionAndWriterLoads) {
  for (const char* name : {"version_1.npy", "version_2.npy", "version_3.npy", "fortran.npy"})
    EXPECT_TRUE(is_grid(load(given(name))["arr_0"])) << name;
  const TensorDict several = load(given("several.npy"));
  EXPECT_TRUE(has_values(several["arr_0"], {7}) && is_grid(several["arr_1"]));
  EXPECT_EQ(several.get("arr_2"), List::of("text"));
  // Python 2, and the libraries of other languages.
  for (const char* header : {"{'descr': '<i2', 'fortran_order': False, 'shape': (1L, 2L), }",
                             "{\"shape\":(1,2,),\"descr\":\"=i2\",\"fortran_order\":False}\r\n"})
    EXPECT_TRUE(is_close(load_bytes(npy_with(header, "\1\0\xfe\xff"s))["arr_0"], tensor({1, -2}).view({1, 2})));
}

TEST(Npy, FortranOrderIsRightAcrossPieces) {
  for (const Shape& shape : {Shape{(1 << 20) + 3, 2}, Shape{1000, 3, 400}}) {
    std::string data(static_cast<std::size_t>(shape.numel()), '\0'), sizes = to_string(shape);
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<char>(i % 251);
    sizes = "(" + sizes.substr(1, sizes.size() - 2) + ")";
    const Tensor x = load_bytes(npy_with(header_with("|u1", sizes, "True"), data))["arr_0"];
    ASSERT_EQ(x.shape(), shape);
    const Tensor as_stored = x.transpose(0, -1).contiguous();
    EXPECT_TRUE(std::string_view(reinterpret_cast<const char*>(as_stored.data<std::uint8_t>()), data.size()) == data);
  }
}

TEST(AnyFile, TheContentsDecideAndNotTheName) {
  for (const char* name : {"größe 数据.NPZ", "no extension", "wrong.safetensors", "wrong.npy"}) {
    for (const auto& [source, key] : {std::pair("zip64.npz", "second"),
                                      {"version_1.npy", "arr_0"},
                                      {"bare.safetensors", "grid"},
                                      {"unaligned.safetensors", "grid"}}) {
      const ScratchFolder folder;
      std::filesystem::copy_file(given(source), folder / name);
      EXPECT_TRUE(is_grid(load(folder / name)[key])) << source << " as " << name;
    }
  }
  // These lengths of a safetensors header start as a pickle and a gzip file do.
  for (const std::uint64_t length : {0x0280, 0x8b1f})
    EXPECT_TRUE(load_bytes(std::string(reinterpret_cast<const char*>(&length), 8) + "{}" + std::string(length - 2, ' '))
                    .empty());
}

TEST(AnyFile, WhatOnlyPythonReadsIsRefusedWithTheLineThatConvertsIt) {
  const std::pair<const char*, const char*> remedies[] = {
      {"dict.pkl", "numpy.savez(NEW_PATH, **pickle.load("},
      {"dict.npy", "numpy.savez(NEW_PATH, **numpy.load(PATH, allow_pickle=True).item())"},
      {"objects.npy", "numpy.load(PATH, allow_pickle=True).tolist()"},
      {"records.npy", "array.dtype.names"},
      {"complex.npy", R"(no type for "<c8")"}};
  for (const auto& remedy : remedies) EXPECT_REFUSED(load(given(remedy.first)), remedy.first, remedy.second);
  EXPECT_REFUSED(load_bytes("\x89HDF\r\n\x1a\n and so on"), "HDF5", "h5py");
}

TEST(AnyFile, NoTruncationLoads) {
  for (const char* name : {"version_1.npy", "zip64.npz", "bare.safetensors"}) {
    const std::string bytes = contents(given(name));
    for (std::size_t size = 0; size < bytes.size(); ++size)
      EXPECT_REFUSED(load_bytes(bytes.substr(0, size)), "given.bin", "cut short") << name << " at " << size;
  }
}

TEST(Npy, FaultsAreNamed) {
  const std::pair<std::string, const char*> faults[] = {
      {"\x93NUMPY\4\0\0\0"s, "version 4"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "over the limit of 10000"},
      {npy_with(header_with("<f4", "(2,)"), "1234"), "takes 8 bytes but only 4"},
      {npy_with(header_with("<f4", "(1,)"), "123456"), "2 stray bytes"},
      {npy_with(header_with("<f8", "(1000000000000,)")), "takes 8000000000000 bytes"},
      {npy_with(header_with("<U4000000000", "(10000000,)")), "cut short"},
      {npy_with(header_with("|S1", "(10000001,)")), "over the limit of 10000000"},
      {npy_with(header_with("<f4", "(4294967296, 4294967296)")), "2^56"},
      {npy_with(header_with("<f4", "(-1,)")), "expected a size"},
      {npy_with(header_with("<f4", "((((((1")), "expected a size"},
      {npy_with(header_with("<f4", "(1,1,1,1,1,1,1,1,1)")), "at most 8 axes"},
      {npy_with(header_with("<f4", "()", "0")), "True or False"},
      {npy_with(header_with("<u8", "()"), std::string(8, '\xff')), "does not fit i64"},
      {npy_with(header_with("<M8[ns]", "()")), "no type for \"<M8[ns]\""},
      {npy_with(header_with("<U0", "(1000000000000,)")), "\"<U0\" is not a type"},
      {npy_with(header_with("<U1", "(1, 1)"), "a\0\0\0"s), "one axis"},
      {npy_with(header_with("<U1", "()"), "\0\xd8\0\0"s), "0xd800"},
      {npy_with(header_with("<f4", "(0,)") + "x"), "expected its end"},
      {npy_with("{'descr': '<f4', 'shape': ()}"), "needs a descr"},
      {npy_with("{'shape': (), 'shape': ()}"), "repeated key"},
      {npy_with("{'descr"), "expected \"'\""},
  };
  for (const auto& fault : faults) EXPECT_REFUSED(load_bytes(fault.first), "given.bin", fault.second);
}

TEST(Npz, FaultsAreNamed) {
  const std::string stored = contents(given("stored.npz")), compressed = contents(given("compressed.npz"));
  const auto with = [](std::string bytes, std::size_t at, const std::string& part) {
    return bytes.replace(at, part.size(), part);
  };
  // The first member is "b1", of 128 + 3 bytes. In the directory its method is at 10, and its two sizes at 20 and 24.
  const std::size_t array = stored.find("\x93NUMPY"), entry = stored.find("PK\1\2");
  const std::pair<std::string, const char*> faults[] = {
      {with(stored, array + 128, "\1"), "\"b1\": it is damaged: CRC error"},
      {with(stored, array, "hello"), "something other than a .npy array"},
      {with(stored, stored.find("(3,)"), "(2,)"), "1 stray bytes"},
      {with(stored, stored.find("(3,)"), "(4,)"), "takes 4 bytes but only 3"},
      {with(stored, stored.find("u1.npy", entry), "b1"), "\"b1\" twice"},
      {with(stored, entry + 10, "\x62"), "cannot unpack"},
      {with(stored, entry + 20, "\0\0\0\x7f\0\0\0\x7f"s), "claim more than"},
      {with(compressed, compressed.find("PK\1\2") + 24, "\0\0\0\x7f"s), "cannot unpack to"},
  };
  for (const auto& fault : faults) EXPECT_REFUSED(load_bytes(fault.first), "given.bin", fault.second);
}

TEST(Npz, TheLimitOnDecompressedBytesHoldsBeforeAnyIsAllocated) {
  EXPECT_TRUE(is_grid(load(given("zip64.npz"), {.max_decompressed_bytes = 192})["second"]));
  EXPECT_REFUSED(load(given("zip64.npz"), {.max_decompressed_bytes = 191}), "192 bytes", "max_decompressed_bytes");
  // There is no such GPU, so making a tensor would give another error.
  EXPECT_REFUSED(load(given("zip64.npz"), {.device = "cuda:99", .max_decompressed_bytes = 191}), "over the limit");
  EXPECT_TRUE(is_grid(load(given("stored.npz"), {.max_decompressed_bytes = 0})["fortran"]));
}

}  // namespace
}  // namespace sheaf::test
