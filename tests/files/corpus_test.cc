// Replays the fuzz targets' corpus, as it is and with seeded damage.

#include <random>
#include <set>

#include "tests/files/bytes.h"
#include "tests/files/fuzz_targets.h"
#include "tests/support/testing.h"

namespace sheaf::test {
namespace {

class Corpus : public testing::TestWithParam<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(Each, Corpus, testing::Range<std::size_t>(0, fuzz_targets().size()),
                         [](const auto& target) { return std::string(fuzz_targets()[target.param].name); });

std::string damaged(std::string bytes, std::mt19937& random) {
  const std::size_t at = random() % bytes.size();
  switch (random() % 5) {
    case 0: return bytes.substr(0, at);
    case 1: return bytes.erase(at, 1 + random() % 4);
    case 2: return bytes.insert(at, bytes.substr(random() % bytes.size(), random() % 16));
    case 3: return bytes.replace(at, 1, 1, static_cast<char>('0' + random() % 10));
    default: return bytes.replace(at, 1, 1, static_cast<char>(random()));
  }
}

TEST_P(Corpus, LoadsOrIsRefused) {
  const FuzzTarget& target = fuzz_targets()[GetParam()];
  const std::set<std::filesystem::path> paths(std::filesystem::directory_iterator(fixture("files")), {});
  std::mt19937 random(0);
  int accepted = 0, refused = 0;
  for (const auto& path : paths) {
    if (path.extension() != "." + std::string(target.name)) continue;
    const std::string seed = contents(path);
    for (int round = 0; round < 200; ++round) {
      const std::string input = round == 0 ? seed : damaged(seed, random);
      ASSERT_NO_THROW(++(target.accepts(input) ? accepted : refused)) << path << ", round " << round;
    }
  }
  EXPECT_GT(accepted, 0);
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace sheaf::test
