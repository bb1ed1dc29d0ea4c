#include "tests/files/fuzz_targets.h"

#include <sheaf/error.h>
#include <sheaf/files.h>
#include <sheaf/nn/onnx.h>
#include <sheaf/ops.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <stdexcept>

#include "core/files/structure.h"
#include "tests/support/scratch.h"

namespace sheaf::test {
namespace {

/// It reads every element, so that a tensor which runs past its memory shows.
bool is_same_data(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && all((a == b) | (a != a)).item<bool>();
}

/// The path of a file in memory, with these contents.
std::string file_with(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    throw std::runtime_error("cannot write the input");
  return "/proc/self/fd/" + std::to_string(file);
}

bool succeeds(const std::string& path, const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& error) {
    if (std::strstr(error.what(), path.c_str()) == nullptr) throw std::logic_error("the error does not name the file");
    return false;
  }
}

bool accepts_file(std::string_view bytes) {
  const std::string path = file_with(bytes);
  TensorDict copied;
  if (!succeeds(path, [&] { copied = load(path, {.max_decompressed_bytes = 1 << 20}); })) return false;
  const auto expected = copied.items({.include_nested = true}),
             actual = load(path, {.mmap = true}).items({.include_nested = true});
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (expected[i].value.is<Tensor>() && !is_same_data(expected[i].value, actual.at(i).value))
      throw std::logic_error("mapping gives other values than copying");
  }
  return true;
}

/// Most changes to the header change its length too, so this also tries the input with that put right.
bool accepts_safetensors(std::string_view input) {
  if (accepts_file(input)) return true;
  std::size_t end = 8;
  for (int depth = 0; end < input.size() && (depth > 0 || end == 8 || input[end] == ' '); ++end)
    depth += static_cast<int>(input[end] == '{') - static_cast<int>(input[end] == '}');
  if (end > input.size()) return false;
  std::string repaired(input);
  const std::uint64_t length = end - 8;
  std::memcpy(repaired.data(), &length, sizeof length);
  return accepts_file(repaired);
}

/// The "sheaf" metadata is JSON within a JSON string, which few changes to a whole file leave valid.
bool accepts_structure(std::string_view input) {
  const std::string text(input);
  try {
    detail::decode_structure(&text,
                             {{"w", ones({2})}, {"next/w", ones({2})}, {"e", zeros({2, 0, 4})}, {"s", scalar(1)}});
    return true;
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error&) {
    return false;
  }
}

/// It is not run, since a sound graph may ask for any amount of memory.
bool accepts_model(std::string_view input) {
  const std::string path = file_with(input);
  return succeeds(path, [&] { describe_file(path), nn::load_onnx(path); });
}

/// An index needs its shards beside it.
bool accepts_index(std::string_view input) {
  static const ScratchFolder folder;
  const std::string path = folder / "index.json";
  if (!std::filesystem::exists(path)) {
    save({{"body.0.weight", ones({1})}, {"body.0.bias", ones({1})}, {"scale", ones({1})}},
         folder / "shard_0.safetensors");
    save({{"body.2.weight", ones({1})}, {"body.2.bias", ones({1})}}, folder / "shard_1.safetensors");
  }
  std::ofstream(path, std::ios::binary) << input;
  return succeeds(path, [&] { load(path, {.max_decompressed_bytes = 1 << 20}); });
}

// A zip's checksums stop most damage, so it is PyTorch's old format that lets it through to the pickles.
constexpr FuzzTarget targets[] = {{"safetensors", accepts_safetensors},
                                  {"json", accepts_structure},
                                  {"npy", accepts_file},
                                  {"npz", accepts_file},
                                  {"pt", accepts_file},
                                  {"zip", accepts_file},
                                  {"index", accepts_index},
                                  {"onnx", accepts_model}};

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return targets; }

}  // namespace sheaf::test
