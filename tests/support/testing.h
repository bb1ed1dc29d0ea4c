#pragma once

// What most tests need: a fixture for each back end, and assertions on tensors and errors.

#include <gtest/gtest.h>
#include <sheaf/ops.h>
#include <sheaf/runtime.h>

#include <functional>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace sheaf::test {

enum class BackEnd { cpu, cuda };

/// Runs each TEST_P once per back end, and skips the CUDA run where there is no GPU, real or simulated.
class OnEachBackEnd : public testing::TestWithParam<BackEnd> {
 protected:
  void SetUp() override;
  void TearDown() override;

  /// The last GPU, so that code which forgets to select its device fails where there are several.
  static Device device();
  /// The first `count` devices of this back end; empty if it has fewer.
  static std::vector<Device> devices(int count);
  static TensorOptions here(DType dtype = DType::f32) { return {dtype, device()}; }
  /// An f32 vector on this device.
  static Tensor values(std::initializer_list<float> list) { return tensor(list, here()); }
};

std::string back_end_name(const testing::TestParamInfo<BackEnd>& info);

// NOLINTBEGIN(bugprone-macro-parentheses): `Suite` is being declared.
/// Declares `Suite` for TEST_P. Its tests are named like `Each/Suite.Test/cuda`.
#define SHEAF_SUITE_ON_EACH_BACK_END(Suite)                                                                           \
  class Suite : public ::sheaf::test::OnEachBackEnd {};                                                               \
  INSTANTIATE_TEST_SUITE_P(Each, Suite, ::testing::Values(::sheaf::test::BackEnd::cpu, ::sheaf::test::BackEnd::cuda), \
                           ::sheaf::test::back_end_name)
// NOLINTEND(bugprone-macro-parentheses)

/// The path of a file in tests/fixtures. The build copies that folder beside the test programs, so that they also run
/// on another machine.
std::string fixture(const std::string& name);

/// Calls `check` with each instruction set that the CPU kernels can use here.
void for_each_instruction_set(const std::function<void()>& check);

struct Tolerance {
  double relative = 1e-5;
  double absolute = 1e-7;
};

/// Compares in row-major order, on the host. NaN matches NaN, and an infinity itself.
testing::AssertionResult has_values(const Tensor& actual, const std::vector<double>& expected,
                                    Tolerance tolerance = {});
/// As `has_values`, and the shapes match too.
testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});

/// Succeeds if `call` throws a sheaf::Error whose message has all of `words`.
testing::AssertionResult refuses(const std::function<void()>& call, std::initializer_list<std::string_view> words);

/// `EXPECT_REFUSED(x.view({5}), "view", "[5]")`.
#define EXPECT_REFUSED(expression, ...) EXPECT_TRUE(::sheaf::test::refuses([&] { (void)(expression); }, {__VA_ARGS__}))

}  // namespace sheaf::test
