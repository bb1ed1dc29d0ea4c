#include "tests/support/testing.h"

#include <hwy/targets.h>
#include <sheaf/random.h>

#include <cmath>
#include <filesystem>

namespace sheaf::test {

void OnEachBackEnd::SetUp() {
  if (GetParam() == BackEnd::cuda && !gpu::is_available()) GTEST_SKIP() << "needs a GPU";
  manual_seed(0);
}

// A kernel's fault belongs to the test that launched it.
void OnEachBackEnd::TearDown() {
  for (int i = 0; GetParam() == BackEnd::cuda && i < gpu::device_count(); ++i) synchronize(Device::cuda(i));
}

Device OnEachBackEnd::device() { return GetParam() == BackEnd::cpu ? Device() : Device::cuda(gpu::device_count() - 1); }

std::vector<Device> OnEachBackEnd::devices(int count) {
  const bool is_cpu = GetParam() == BackEnd::cpu;
  std::vector<Device> list;
  for (int i = 0; i < count && (is_cpu || count <= gpu::device_count()); ++i)
    list.push_back(is_cpu ? Device::cpu(i) : Device::cuda(i));
  return list;
}

std::string back_end_name(const testing::TestParamInfo<BackEnd>& info) {
  return info.param == BackEnd::cpu ? "cpu" : "cuda";
}

std::string fixture(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "fixtures" / name;
}

void for_each_instruction_set(const std::function<void()>& check) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(target);
    SCOPED_TRACE(hwy::TargetName(target));
    EXPECT_STREQ(cpu_capability(), hwy::TargetName(target));
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
}

testing::AssertionResult has_values(const Tensor& actual, const std::vector<double>& expected, Tolerance tolerance) {
  if (!actual.defined()) return testing::AssertionFailure() << "the tensor is undefined";
  const auto got = actual.to_vector<double>();
  if (got.size() != expected.size())
    return testing::AssertionFailure() << actual << " does not have " << expected.size() << " elements";
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double allowed = tolerance.absolute + tolerance.relative * std::abs(expected[i]);
    if (got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))) continue;
    if (std::isfinite(expected[i]) && std::abs(got[i] - expected[i]) <= allowed) continue;
    return testing::AssertionFailure() << "element " << i << " is " << got[i] << ", not " << expected[i] << ", in "
                                       << actual;
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.defined() && actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "the shape is " << actual.shape() << ", not " << expected.shape();
  }
  return has_values(actual, expected.to_vector<double>(), tolerance);
}

testing::AssertionResult refuses(const std::function<void()>& call, std::initializer_list<std::string_view> words) {
  try {
    call();
  } catch (const Error& error) {
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return testing::AssertionFailure() << "the error lacks \"" << word << "\": " << error.what();
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace sheaf::test
