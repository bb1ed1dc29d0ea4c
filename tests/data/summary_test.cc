// tools/check_logs.py gives such logs to TensorBoard itself.

#include <sheaf/sheaf.h>
#include <sys/resource.h>

#include <csignal>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "tests/files/bytes.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

SHEAF_SUITE_ON_EACH_BACK_END(Summary);

using Scalars = std::vector<std::tuple<std::string, std::int64_t, float>>;

std::filesystem::path log_in(const std::filesystem::path& folder) {
  return std::filesystem::directory_iterator(folder)->path();
}

/// A histogram counts as the number of its values, and a text as 0.
Scalars read_log(const std::filesystem::path& folder) {
  const std::string bytes = contents(log_in(folder));
  Scalars result;
  for (std::uint64_t at = 0, length = 0; at < bytes.size(); at += length + 16) {
    std::memcpy(&length, &bytes[at], sizeof length);
    EXPECT_LE(at + length + 16, bytes.size());
    const auto field = [](protozero::pbf_reader message, std::uint32_t number) {
      return message.next(number), message;
    };
    const protozero::pbf_reader event(&bytes[at + 12], length);
    if (!protozero::pbf_reader(event).next(5)) continue;
    const protozero::pbf_reader value = field(field(event, 5).get_message(), 1).get_message();
    float number = protozero::pbf_reader(value).next(2) ? field(value, 2).get_float() : 0;
    if (protozero::pbf_reader(value).next(5))
      number = static_cast<float>(field(field(value, 5).get_message(), 3).get_double());
    result.emplace_back(field(value, 1).get_string(), field(event, 2).get_int64(), number);
  }
  return result;
}

TEST_P(Summary, RecordsKeepTheirOrderAndTheValuesThatTheyHadThen) {
  const ScratchFolder folder;
  {
    SummaryWriter writer(folder / "new/run");
    const Tensor loss = values({1.5});
    writer.add_scalar("loss", loss, 1);
    loss.fill_(2);
    writer.add_scalar("loss", loss.to(DType::bf16), std::int64_t{1} << 40);
    writer.add_histogram("grid", arange(12, here()).view({3, 4}).t() / values({0, 1, 1}), 3);
    writer.add_text("notes", "text");
    writer.add_scalar("count", 7, 4);
  }
  EXPECT_EQ(read_log(folder / "new/run"), (Scalars{{"loss", 1, 1.5F},
                                                   {"loss", std::int64_t{1} << 40, 2.0F},
                                                   {"grid", 3, 8.0F},
                                                   {"notes/text_summary", 0, 0.0F},
                                                   {"count", 4, 7.0F}}));
}

TEST_P(Summary, BadInputIsRefusedAndWritesNothing) {
  const ScratchFolder folder;
  SummaryWriter writer(folder / "run");
  EXPECT_REFUSED(writer.add_scalar("loss", values({1, 2})), "add_scalar", "\"loss\"", "[2]");
  EXPECT_REFUSED(writer.add_scalar("\xff", 1), "add_scalar", "UTF-8");
  EXPECT_REFUSED(writer.add_text("notes", "\xff"), "add_text", "UTF-8");
  EXPECT_REFUSED(writer.add_histogram("none", zeros({0}, here())), "\"none\"", "no values");
  EXPECT_REFUSED(SummaryWriter(log_in(folder / "run") / "below"), "below", "Not a directory");
  writer.flush();
  EXPECT_EQ(read_log(folder / "run"), Scalars());
  CapturedStep step(device(), [&](TensorDict&) { writer.add_scalar("loss", 1); }, {.replay_on_cpu = true});
  EXPECT_REFUSED((step(), step(), step()), "add_scalar", "a replay would not log");
}

TEST(SummaryFile, ARecordIsThereAtOnceAndAFullDiskLosesNone) {
  const ScratchFolder folder;
  SummaryWriter writer(folder / "run");
  writer.add_scalar("a", 1, 1);
  // The length of the first record, with the checksum that TensorBoard gives it.
  EXPECT_EQ(contents(log_in(folder / "run")).substr(0, 12), std::string("\x1a\0\0\0\0\0\0\0\x12\x9b\xd8-", 12));

  rlimit before = {};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {std::filesystem::file_size(log_in(folder / "run")) + 10, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto refusal = refuses([&] { writer.add_scalar("a", 2, 2); }, {"events.out.tfevents.", "File too large"});
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(refusal);
  EXPECT_EQ(read_log(folder / "run"), (Scalars{{"a", 1, 1.0F}}));
  writer.flush();
  EXPECT_EQ(read_log(folder / "run"), (Scalars{{"a", 1, 1.0F}, {"a", 2, 2.0F}}));
}

}  // namespace
}  // namespace sheaf::test
